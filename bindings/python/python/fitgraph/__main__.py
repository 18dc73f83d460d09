"""The `fitgraph` command."""

import signal
import sys

from . import _cuda, _native


def main() -> None:
    # Python's own handler would only note a Ctrl-C, for when the command had ended.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    _cuda.load_nvrtc()
    sys.exit(_native.command(["fitgraph", *sys.argv[1:]]))


if __name__ == "__main__":
    main()
