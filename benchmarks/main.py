"""Times this library beside PyTorch, and rewrites results/speed-DEVICE.csv and its table in docs/speed.md.

python -m benchmarks.main [--cases=train-npmaml]
"""

import importlib.metadata
import re
import timeit
from pathlib import Path

import numpy as np
from absl import flags

from benchmarks import report
from benchmarks.cases import CASES
from benchmarks.compare import TUNED_FORMS, compare
from experiments.command import run
from fewshot_jax.errors import UserError

CASE_PATTERN = flags.DEFINE_string("cases", "", "Run the cases whose names match; other rows are kept.")
TURNS = flags.DEFINE_integer("turns", 3, "How often each side is timed.", 1)

_ROOT = Path(__file__).parents[1]


def matmul_gflops(size: int = 2048) -> int:
    """What all the CPU's cores reach on one large float32 product."""
    matrix = np.ones((size, size), np.float32)
    return round(2 * size**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1)) / 1e9)


def main(argv: list[str]) -> None:
    del argv
    if not (cases := [case for case in CASES if re.search(CASE_PATTERN.value, case.name)]):
        raise UserError(f"No case matches: choose from {', '.join(case.name for case in CASES)}.")
    machine = {name: importlib.metadata.version(name) for name in ("jax", "torch")}
    machine["matmul_gflops"] = str(matmul_gflops())
    for case in cases:
        device, row = compare(case, ["stock", *TUNED_FORMS, "higher"], TURNS.value)
        path = _ROOT / "results" / f"speed-{device}.csv"
        rows = report.read_rows(path) | {case.name: row | machine}
        print(report.table({case.name: rows[case.name]}).splitlines()[2], flush=True)
        report.write_rows(path, rows)
        report.update_page(_ROOT / "docs" / "speed.md", device, report.table(rows))


if __name__ == "__main__":
    run(main)
