"""Ctrl-C, forks, threads and the command."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import fitgraph
import pytest
from fitgraph import _cuda
from test_engine import COUNTER


def test_ctrl_c_cancels_and_leaves_the_engine_usable():
    program = fitgraph.Engine(threads=1).prepare(fitgraph.Graph(COUNTER), {"limit": 1})
    # A shell's background job starts with the signal ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    # The timer can fire only because the run has released the GIL.
    threading.Timer(0.2, os.kill, [os.getpid(), signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        program.run(limit=1e18)
    assert program.run(limit=3)["count"] == 3


def test_a_trait_that_cannot_be_lent_stops_its_run(people):
    design = fitgraph.Design("~ s(age)", people, engine=fitgraph.Engine(threads=1))
    with pytest.raises(fitgraph.InputError, match="`b`"):
        design.fit_traits({"a": people.prs, "b": [object()] * len(people), "c": people.prs})
    assert design.fit("prs").converged


def test_a_forked_child_gets_an_error_and_can_exit(examples):
    script = f"""
import os, sys, fitgraph
fit = lambda: fitgraph.gam("sbp ~ s(age)", {str(examples / "simulated-cohort.csv")!r})
def in_child(work):
    if not os.fork():
        try:
            work()
        except fitgraph.ForkError as error:
            sys.exit(7 if "spawn" in str(error) else 1)
        sys.exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
in_child(fit)
first = fit()
in_child(fit)
in_child(first.plot)
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60).stdout.split() == [
        b"0",
        b"7",
        b"7",
    ]


def test_the_command_finds_the_nvrtc_that_pip_installed(tmp_path):
    variables = {name: value for name, value in os.environ.items() if name != "LD_LIBRARY_PATH"}
    script = "import ctypes, fitgraph; fitgraph.Engine('auto'); print(open('/proc/self/maps').read())"
    maps = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, env=variables).stdout
    assert "/nvidia/" in next(line for line in maps.splitlines() if "libnvrtc.so" in line)
    done = subprocess.run([sys.executable, "-m", "fitgraph", "fit", "absent.csv", "--formula=y~x"], capture_output=True)
    assert done.returncode == 2 and b"absent.csv" in done.stderr


def test_of_two_nvrtcs_the_latest_that_suits_the_driver_is_loaded():
    old, new = Path("cuda_nvrtc/lib/libnvrtc.so.12"), Path("cu13/lib/libnvrtc.so.13")
    assert [_cuda._chosen([new, old], driver) for driver in [11, 12, 13, 14, None]] == [old, old, new, new, new]
