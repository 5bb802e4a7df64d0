"""Times this library beside PyTorch, and rewrites results/speed.csv and the table in docs/speed.md.

python -m benchmarks.main [--cases=train-npmaml] [--forms=allocator,threads]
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
from fewshot_jax.errors import UserError, require_choice

FORMS = (*TUNED_FORMS, "higher")
CASE_PATTERN = flags.DEFINE_string("cases", "", "Run the cases whose names match; other rows are kept.")
CHOSEN_FORMS = flags.DEFINE_list("forms", list(FORMS), "The forms of PyTorch besides stock.")
TURNS = flags.DEFINE_integer("turns", 3, "How often each side is timed.", 1)

_ROOT = Path(__file__).parents[1]
_RESULTS, _PAGE = _ROOT / "results" / "speed.csv", _ROOT / "docs" / "speed.md"


def matmul_gflops(size: int = 2048) -> int:
    """What all the CPU's cores reach on one large float32 product."""
    matrix = np.ones((size, size), np.float32)
    return round(2 * size**3 / min(timeit.repeat(lambda: matrix @ matrix, number=1)) / 1e9)


def main(argv: list[str]) -> None:
    del argv
    for form in CHOSEN_FORMS.value:
        require_choice("form", form, FORMS)
    if not (cases := [case for case in CASES if re.search(CASE_PATTERN.value, case.name)]):
        raise UserError(f"No case matches: choose from {', '.join(case.name for case in CASES)}.")
    machine = {name: importlib.metadata.version(name) for name in ("jax", "torch")}
    machine["matmul_gflops"] = str(matmul_gflops())
    rows = report.read_rows(_RESULTS)
    for case in cases:
        rows[case.name] = compare(case, ["stock", *CHOSEN_FORMS.value], TURNS.value) | machine
        print(report.table({case.name: rows[case.name]}).splitlines()[2], flush=True)
        report.write_rows(_RESULTS, rows)
        report.update_page(_PAGE, report.table(rows))


if __name__ == "__main__":
    run(main)
