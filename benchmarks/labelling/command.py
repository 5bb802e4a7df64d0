"""Times `fewshot predict` from files to CSV, in turns with a script of `transformers` and scikit-learn.

The first run has every cache empty. The second has the same examples, and new images.

python -m benchmarks.labelling.command
python -m benchmarks.labelling.command --forms=fewshot --queries=1000,10000 --turns=1 --size=28 --name=memory
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from absl import flags
from huggingface_hub.constants import HF_HOME

from benchmarks.labelling.job import write_photographs
from benchmarks.results import report
from benchmarks.worker import KEEP_HEAP
from fewshot_jax.model import DEFAULT
from fewshot_jax.runtime.command import run

FORMS = flags.DEFINE_list("forms", "fewshot,stock,threads", "This library, and forms of the script.")
QUERIES = flags.DEFINE_list("queries", "150", "How many images to label, after 10 classes of 5 examples.")
TURNS = flags.DEFINE_integer("turns", 3, "How often each side is timed.", 1)
SIZE = flags.DEFINE_integer("size", 224, "The image size, for this library alone.")
NAME = flags.DEFINE_string("name", "command", "Of the file in results/.")


def measure(form: str, support: Path, images: Path, caches: str) -> tuple[float, float]:
    """The seconds of the whole process, and its peak MiB."""
    paths = {"support": support, "images": images, "output": images.with_suffix(".csv")}
    command = ["benchmarks.labelling.script", form, DEFAULT, *map(str, paths.values())]
    if form == "fewshot":
        command = ["experiments.predict", f"--size={SIZE.value}", *(f"--{x}={y}" for x, y in paths.items())]
    environment = os.environ | {"FEWSHOT_CACHE_DIR": caches, "XDG_CACHE_HOME": caches, "HF_HOME": HF_HOME}
    environment |= KEEP_HEAP if form == "threads" else {}
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, "-m", *command], env=environment) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{command} failed.")
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def both_runs(form: str, folder: Path) -> tuple[float, ...]:
    with tempfile.TemporaryDirectory() as caches:
        (first, peak), (second, _) = (
            measure(form, folder / "0/support", folder / f"{x}/images", caches) for x in "01"
        )
    return first, second, peak


def main(argv: list[str]) -> None:
    del argv
    rows = []
    for queries in map(int, QUERIES.value):
        with tempfile.TemporaryDirectory() as folder:
            for seed in (0, 1):
                write_photographs(Path(folder, str(seed)), queries, seed)
            turns = [[both_runs(form, Path(folder)) for form in FORMS.value] for _ in range(TURNS.value)]
        for form, timings in zip(FORMS.value, zip(*turns, strict=True), strict=True):
            medians = (round(statistics.median(each), 1) for each in zip(*timings, strict=True))
            figures = dict(zip(("first_seconds", "second_seconds", "peak_mib"), medians, strict=True))
            rows.append({"form": form, "queries": queries, "turns": TURNS.value} | figures)
    report(f"labelling-{NAME.value}", rows)


if __name__ == "__main__":
    run(main)
