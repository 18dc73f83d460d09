#!/usr/bin/env bash
# One fit on two machines with four GPUs each. This script has not been run on a cluster.
#
#   cargo install --path . --features mpi
#   sbatch examples/slurm/fit.sbatch DATA FOLDER
#
# Every machine must see DATA at the same path. Add your site's partition and account, and load the MPI
# that fitgraph was built with. docs/mpi.md has the rest.

#SBATCH --job-name=fitgraph
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=4
#SBATCH --gpus-per-task=1
#SBATCH --cpus-per-task=8
#SBATCH --mem=64G
#SBATCH --time=00:30:00

set -euo pipefail
data=${1:?name the data}
results=${2:?name a folder for the results}
mkdir -p "$results"

# `srun --mpi=list` shows the interfaces that your Slurm has. A rank that is killed cannot tell the others,
# so Slurm must end them.
srun --mpi=pmix --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" \
  fitgraph fit "$data" --mpi --gpu required --family binomial \
  --formula 'y ~ sex + centre + s(age, bs="cr", k=20) + s(bmi, bs="cr", k=20) + s(prs, bs="cr", k=20)' \
  --save "$results/model.json" --fitted "$results/fitted.csv" --json >"$results/fit.json"
