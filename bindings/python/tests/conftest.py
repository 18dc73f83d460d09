import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

os.environ["FITGRAPH_GPU"] = "off"

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture(scope="session")
def examples():
    return EXAMPLES


@pytest.fixture
def cohort():
    return pd.read_csv(EXAMPLES / "simulated-cohort.csv")


@pytest.fixture
def people():
    files = [pd.read_csv(EXAMPLES / f"simulated-{name}.csv", index_col="eid") for name in ["people", "diagnoses"]]
    return pd.concat(files, axis=1)


@pytest.fixture(scope="session")
def command():
    """Runs the command line with --json."""

    def run(*arguments):
        line = [sys.executable, "-m", "fitgraph", *map(str, arguments), "--json"]
        return json.loads(subprocess.run(line, capture_output=True, check=True).stdout)

    return run
