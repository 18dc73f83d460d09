"""Graphs, programs, tensors and traces."""

import asyncio
import gc

import fitgraph
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose

# This counts for far longer than any test runs, unless `limit` is small.
COUNTER = """
format = 1
name = "counter"
inputs = { limit = "f64" }
outputs = { count = "f64" }
locals = { going = "u8" }

[[steps]]
op = "fill"
writes = ["to = count"]

[[steps]]
op = "fill"
writes = ["to = going"]

[[steps]]
while = "going"
cap = 1000000
at_least_once = true

  [[steps.body]]
  while = "going"
  cap = 1000000
  at_least_once = true
  body = [
    { op = "map", with = { formula = "out + 1" }, updates = ["out = count"] },
    { op = "map", with = { formula = "a < b" }, reads = ["a = count", "b = limit"], writes = ["out = going"] },
  ]
"""

PASS = fitgraph.Graph.shipped("pass").set(family="poisson")


class Foreign:
    """Another library's tensor, which says that it is on `device`."""

    def __init__(self, array, device=(1, 0)):
        self.array, self.device, self.streams = array, device, []

    def __dlpack_device__(self):
        return self.device

    def __dlpack__(self, stream=None, **request):
        self.streams.append(stream)
        return self.array.__dlpack__(**request)


def test_a_newton_loop_over_resident_data():
    engine = fitgraph.Engine(trace=True)
    inputs = {"x": fitgraph.Resident(np.ones((3, 1))), "y": Foreign(np.array([[2, 3, 7]])), "beta": [[0]]}
    program, beta = engine.prepare(PASS, inputs, runs=10), np.ones((1, 1))
    for _ in range(10):
        outputs = program.run(beta=beta)
        beta += outputs["score"] / outputs["gram"][0]
    assert_allclose(np.exp(beta), 4)
    assert outputs.report["path"] == "cpu" and "pirls-pass" in program.plan
    assert "pirls-pass" in engine.trace()._repr_html_() and "<script" not in engine.trace()._repr_html_()


def test_a_kept_output_is_shared_by_dlpack():
    engine, solve = fitgraph.Engine(), fitgraph.Graph.shipped("solve")
    first = engine.run(solve, {"matrix": [2 * np.eye(2)], "right": [[2, 6]]}, keep="solution")
    assert first["status"].tolist() == [[0, 0, 0]]
    assert_allclose(engine.run(solve, {"matrix": [np.eye(2)], "right": first["solution"]})["solution"], [[1, 3]])
    views = [np.from_dlpack(first["solution"]) for _ in range(2)]
    del first
    gc.collect()
    assert np.shares_memory(*views) and not views[0].flags.writeable
    assert_allclose(views[0], [[1, 3]])


def test_inputs_that_cannot_be_used_are_refused():
    engine, good = fitgraph.Engine(), {"x": np.ones((3, 1)), "y": [[2, 3, 7]], "beta": [[0]]}
    for error, words, changes in [
        (fitgraph.InputError, "`y`", {"y": [[2, -3, 7]]}),
        (fitgraph.InputError, "cannot hold", {"active": [0.5]}),
        (fitgraph.InputError, "real numbers", {"beta": [["a"]]}),
        (fitgraph.InputError, "float64", {"x": Foreign(np.ones((3, 1), np.float32), (2, 0))}),
        (fitgraph.InputError, "contiguous", {"x": Foreign(np.ones((3, 2)).T, (2, 0))}),
        (fitgraph.InputError, "not on a GPU", {"x": Foreign(as_strided(np.ones(3), (3, 1), (8, 24)), (2, 0))}),
        (fitgraph.InputError, "not on a GPU", {"x": (liar := Foreign(np.ones((3, 1)), (2, 0)))}),
    ]:
        with pytest.raises(error, match=words):
            engine.run(PASS, {**good, **changes})
    assert liar.streams == [1]
    with pytest.raises(fitgraph.GraphError):
        engine.run(fitgraph.Graph(COUNTER.replace('"fill"', '"fil"')), {"limit": 1})


def test_runs_overlap_under_await_and_can_be_cancelled():
    async def main():
        program = fitgraph.Engine(threads=1).prepare(fitgraph.Graph(COUNTER), {"limit": 1})
        # The only thread would never be free again if this run went on.
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(program.run_async(limit=1e18), 0.2)
        return await asyncio.gather(*(program.run_async(limit=limit) for limit in [5, 9]))

    assert [outputs["count"] for outputs in asyncio.run(main())] == [5, 9]


@pytest.mark.gpu
def test_tensors_pass_with_no_upload_and_after_their_stream():
    import torch

    rows, on_gpu = 1_000_000, {"dtype": torch.float64, "device": "cuda"}
    x, y, beta = torch.ones(rows, 2, **on_gpu), torch.zeros(1, rows, **on_gpu), torch.zeros(1, 2, **on_gpu)
    gram = torch.zeros(1, 2, 2, **on_gpu)
    program = fitgraph.Engine("required").prepare(PASS, {"x": x, "y": y, "beta": beta, "gram": gram}, keep="score")
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(500_000_000)
        y += 3
        outputs = program.run()
    assert outputs.report["bytes_to_device"] == 0
    assert torch.from_dlpack(outputs["score"]).tolist() == [[2 * rows] * 2]
    assert gram.tolist() == [[[rows] * 2] * 2]


@pytest.mark.gpu
def test_a_kept_output_outlasts_the_queued_kernels_that_read_it():
    import torch

    inputs = {"x": np.ones((3, 1)), "y": np.zeros((1, 3)), "beta": [[0]]}
    program = fitgraph.Engine("required").prepare(PASS, inputs, keep="score")
    total = torch.zeros(1, 1, dtype=torch.float64, device="cuda")
    for y in [2, 3, 4]:
        torch.cuda._sleep(100_000_000)
        total += torch.from_dlpack(program.run(y=np.full((1, 3), y))["score"])
    assert total.item() == 18


@pytest.mark.gpu
def test_a_tensor_is_read_where_it_now_lies_and_is_not_written_over_another():
    import torch

    x, y = torch.ones(4, 1, dtype=torch.float64, device="cuda"), torch.ones(4, 1, dtype=torch.float64, device="cuda").T
    program = fitgraph.Engine("required").prepare(PASS, {"x": x, "y": y, "beta": [[0]]})
    assert program.run()["score"].item() == 0
    y.data = 3 * y
    assert program.run()["score"].item() == 8
    with pytest.raises(fitgraph.InputError, match="cannot share a buffer"):
        fitgraph.Engine("required").run(PASS, {"x": x, "y": y, "beta": [[0]], "score": y[:, 2:3]})
