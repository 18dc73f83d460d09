"""Run a command, and measure it."""

import json
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

# A child's peak starts from its parent's, so a small process stands between this one and the command.
METER = """
import json, resource, subprocess, sys, time
start = time.perf_counter()
code = subprocess.call(sys.argv[1:])
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print("\\n" + json.dumps([time.perf_counter() - start, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024]))
sys.exit(code)
"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak: float

    def __str__(self) -> str:
        return f"{self.wall:6.2f} s, {self.cpu:6.2f} s of CPU, {self.peak / 1e6:5.0f} MB"


def run(*command: str | Path, codes: tuple[int, ...] = (0,)) -> tuple[str, float]:
    """A command's output, and the seconds that it took. It must exit with one of the codes."""
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode not in codes:
        sys.exit(done.stderr)
    return done.stdout, time.perf_counter() - start


def metered(*command: str | Path) -> tuple[str, Cost]:
    """A command's output, and its cost. It needs Linux."""
    output, cost = run(sys.executable, "-c", METER, *command)[0].rstrip().rsplit("\n", 1)
    return output, Cost(*json.loads(cost))
