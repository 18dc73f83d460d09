"""Finds the NVRTC that pip installed, which is on no library path."""

import ctypes
import functools
import importlib.util
from pathlib import Path


def _driver_major() -> int | None:
    version = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    except OSError:
        return None
    return version.value // 1000


def _chosen(libraries: list[Path], driver: int | None) -> Path | None:
    """The latest whose code the driver can load, or else the earliest, which the engine then refuses by name."""
    by_major = {int(library.name.split(".")[2]): library for library in libraries}
    fitting = [major for major in by_major if driver is None or major <= driver]
    return by_major.get(max(fitting, default=min(by_major, default=0)))


@functools.cache
def load_nvrtc() -> None:
    """Once a library is loaded, the engine's search for it by name finds it."""
    nvidia = importlib.util.find_spec("nvidia")
    folders = (nvidia and nvidia.submodule_search_locations) or []
    libraries = [library for folder in folders for library in Path(folder).glob("*/lib/libnvrtc.so.*")]
    if chosen := libraries and _chosen(libraries, _driver_major()):
        for library in [*chosen.parent.glob("libnvrtc-builtins.so.*"), chosen]:
            ctypes.CDLL(str(library))
