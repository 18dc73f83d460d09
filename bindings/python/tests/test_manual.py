"""The manual's Python."""

import re


def test_its_examples_run(examples, monkeypatch):
    monkeypatch.chdir(examples.parent)
    for page in ["README.md", "docs/python.md"]:
        blocks = re.findall(r"```python\n(.*?)```", (examples.parent / page).read_text(), re.DOTALL)
        names = {}
        exec("".join(blocks), names)
        assert names["fit"].converged
    assert abs(names["beta"] - 1.3862944) < 1e-6 and len(names["table"]) == 2
