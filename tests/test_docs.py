"""The examples in the docs, run as they stand."""

import re
from pathlib import Path

import numpy as np

from tests.toys import flat

DOCS = Path(__file__).parents[1] / "docs"


def test_the_new_method_is_short_and_learns(tmp_path, monkeypatch, optimised):
    monkeypatch.chdir(tmp_path)
    [code] = re.findall(r"```python\n(.*?)```", (DOCS / "new-method.md").read_text(), re.DOTALL)
    names = {"__name__": "example"}
    exec(code, names)
    assert len(code.splitlines()) < 30
    assert names["accuracy"].mean > 0.65
    assert not np.allclose(flat(names["workdir"].variables()[0]["params"]["meta"]), 0.001)
