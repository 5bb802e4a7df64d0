"""Times this library beside PyTorch, and rewrites results/speed-DEVICE.csv and its table in docs/speed.md.

python -m benchmarks.main [--cases=train-npmaml]
"""

import contextlib
import importlib.metadata
import re
import timeit
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from absl import flags

from benchmarks import report
from benchmarks.cases import CASES
from benchmarks.compare import Comparison
from fewshot_jax.errors import UserError
from fewshot_jax.runtime.command import run

CASE_PATTERN = flags.DEFINE_string("cases", "", "Run the cases whose names match; other rows are kept.")
TURNS = flags.DEFINE_integer("turns", 3, "How often each side is timed.", 1)
TOGETHER = flags.DEFINE_bool(
    "together", False, "Let all sides of all cases compile at once, which saves time on many cores."
)

_ROOT = Path(__file__).parents[1]


def matmul_gflops(size: int = 2048) -> int:
    """What all the CPU's cores reach on one large float32 product."""
    matrix = np.ones((size, size), np.float32)
    return round(2 * size**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1)) / 1e9)


def main(argv: list[str]) -> None:
    del argv
    if not (cases := [case for case in CASES if re.search(CASE_PATTERN.value, case.name)]):
        raise UserError(f"No case matches: choose from {', '.join(case.name for case in CASES)}.")
    versions = {name: importlib.metadata.version(name) for name in ("jax", "torch")}
    limit = matmul_gflops()
    for group in [cases] if TOGETHER.value else [[case] for case in cases]:
        with contextlib.ExitStack() as stack, ThreadPoolExecutor(len(group)) as pool:
            comparisons = [stack.enter_context(Comparison(case)) for case in group]
            list(pool.map(lambda each: each.warm_up(TOGETHER.value), comparisons))
            for each in comparisons:
                machine = {"matmul_gflops": limit} if each.device == "cpu" else {}
                _record(each.device, each.measure(TURNS.value) | versions | machine)


def _record(device: str, row: report.Row) -> None:
    path = _ROOT / "results" / f"speed-{device}.csv"
    rows = report.read_rows(path) | {row["case"]: row}
    print(report.table(device, {row["case"]: row}).splitlines()[2], flush=True)
    report.write_rows(path, rows)
    page = _ROOT / "docs" / "speed.md"
    page.write_text(report.with_table(page.read_text("utf-8"), device, report.table(device, rows)), "utf-8")


if __name__ == "__main__":
    run(main)
