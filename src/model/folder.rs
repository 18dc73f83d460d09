//! Reads a model's arrays from a folder of NumPy files.

use std::{fs, path::Path};

use ndarray::{Array1, Axis};

use super::{Matrices, matrices::check_columns};
use crate::{Error, Result, ranks::Ranks, table::Ids, value::npy::Npy};

impl Matrices {
    /// Reads `X.npy`, `y.npy`, and any of `weights.npy`, `offset.npy` and `S0.npy`, `S1.npy`, ….
    pub fn read(folder: &Path) -> Result<Self> {
        Self::read_across(folder, &Ranks::default())
    }

    /// What [`write_csv`](crate::table::write_csv) needs to number the rows.
    #[doc(hidden)]
    pub fn ids(&self) -> Ids {
        Ids::of_share(self.share.clone())
    }

    /// Reads a folder for ranks that each keep an even share of the rows, as if made by [`across`](Self::across).
    pub fn read_across(folder: &Path, ranks: &Ranks) -> Result<Self> {
        let entries = fs::read_dir(folder).and_then(|entries| entries.collect::<Result<Vec<_>, _>>());
        let entries = entries.map_err(|error| Error::file(folder, error))?;
        let names: Vec<_> = entries.iter().filter_map(|entry| entry.file_name().into_string().ok()).collect();
        let optional =
            |name: &str| names.iter().any(|known| known == name).then(|| vector(&folder.join(name), ranks));

        let x = folder.join("X.npy");
        let x = Npy::open(&x)?;
        x.shape().get(1).map_or(Ok(()), |&columns| check_columns(columns))?;
        let mut matrices = Self::new(x.shaped(x.floats(ranks)?)?, vector(&folder.join("y.npy"), ranks)?);
        matrices.weights = optional("weights.npy").transpose()?;
        matrices.offset = optional("offset.npy").transpose()?;
        let numbers =
            names.iter().filter_map(|name| name.strip_prefix('S')?.strip_suffix(".npy")?.parse::<u32>().ok());
        for j in numbers.max().map(|last| 0..=last).into_iter().flatten() {
            let path = folder.join(format!("S{j}.npy"));
            if !path.exists() {
                return Err(Error::file(
                    &path,
                    "is missing, and penalties must be numbered from 0 with no gaps",
                ));
            }
            // Rounding to float32 would fill in a penalty's null space.
            let penalty = Npy::open(&path)?;
            if !penalty.holds::<f64>() {
                return Err(penalty.refuse("must be float64"));
            }
            matrices.penalties.push(penalty.shaped(penalty.floats(&Ranks::default())?)?);
        }
        matrices.across(ranks)
    }
}

/// A column may be saved as n × 1.
fn vector(path: &Path, ranks: &Ranks) -> Result<Array1<f64>> {
    let file = Npy::open(path)?;
    let array = file.floats(ranks)?;
    file.shaped(if array.shape().get(1) == Some(&1) { array.remove_axis(Axis(1)) } else { array })
}
