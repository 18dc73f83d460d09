"""Time work on the GPU, the same way for every peer."""

import statistics
import time
from collections.abc import Callable

import torch

Work = Callable[[], object]


def median_ms(run: Work) -> float:
    """The wall time up to completion: the median of 15 runs, after 3 to warm up."""
    times = []
    for _ in range(18):
        torch.cuda.synchronize()
        start = time.perf_counter()
        run()
        torch.cuda.synchronize()
        times.append((time.perf_counter() - start) * 1e3)
    return statistics.median(times[3:])


def replayed(run: Work) -> Work:
    """Capture `run` as a CUDA graph, which takes Python out of the timing."""
    with torch.cuda.stream(torch.cuda.Stream()):
        run()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        run()
    replay: Work = graph.replay
    return replay
