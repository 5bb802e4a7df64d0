"""Times `fewshot predict` from files to CSV beside `transformers`, in turns, with every cache empty.

python -m benchmarks.predict_speed --output=results/predict-speed.csv
python -m benchmarks.predict_speed --forms=fewshot --queries=1000,10000 --turns=1    # memory
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from absl import flags
from PIL import Image
from sklearn.datasets import load_sample_images
from tabulate import tabulate

from benchmarks.worker import KEEP_HEAP
from experiments.outputs import output_path, write_csv
from fewshot_jax.model import DEFAULT
from fewshot_jax.runtime.command import run

MODELS = flags.DEFINE_list("models", [DEFAULT], "Models that have been downloaded already.")
FORMS = flags.DEFINE_list("forms", "fewshot,stock,threads", "This library, and forms of PyTorch.")
QUERIES = flags.DEFINE_list("queries", "100", "How many images to label, after 10 classes of 5 examples.")
TURNS = flags.DEFINE_integer("turns", 3, "How often each side is timed.", 1)
OUTPUT = flags.DEFINE_string("output", None, "A CSV file to write.")


def write_photographs(paths: list[Path], seed: int) -> None:
    """Different crops of two photographs, as JPEG files of 500 x 375 pixels."""
    random, photographs = np.random.default_rng(seed), load_sample_images().images
    for index, path in enumerate(paths):
        left, top = random.integers((140, 52))
        path.parent.mkdir(parents=True, exist_ok=True)
        crop = Image.fromarray(photographs[index % 2][top : top + 375, left : left + 500])
        crop.save(path, quality=90, comment=str(index))  # No two files are equal, so all are embedded.


def measure(form: str, model: str, support: Path, images: Path) -> tuple[float, float, float]:
    """The seconds of the whole process, those from the fitted classifier to the CSV, and the peak MiB."""
    with tempfile.TemporaryDirectory() as scratch:
        output = f"{scratch}/labels.csv"
        command = ["benchmarks.torch_predict", form, model, str(support), str(images), output]
        if form == "fewshot":
            command = [
                "experiments.predict",
                f"--model={model}",
                f"--support={support}",
                f"--images={images}",
                f"--output={output}",
            ]
        environment = os.environ | {"FEWSHOT_CACHE_DIR": scratch, "JAX_COMPILATION_CACHE_DIR": scratch}
        environment |= KEEP_HEAP if form == "threads" else {}
        start = time.perf_counter()
        with subprocess.Popen(
            [sys.executable, "-m", *command],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=environment,
            text=True,
        ) as process:
            assert process.stdout is not None
            lines = [(time.perf_counter(), line) for line in process.stdout]
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            raise RuntimeError("".join(line for _, line in lines))
        (fitted, _), (written, _) = lines[-2:]
        return time.perf_counter() - start, written - fitted, usage.ru_maxrss / 1024


def main(argv: list[str]) -> None:
    del argv
    output, rows = OUTPUT.value and output_path(OUTPUT.value), []
    for queries in map(int, QUERIES.value):
        with tempfile.TemporaryDirectory() as folder:
            support, images = Path(folder, "support"), Path(folder, "images")
            write_photographs([support / str(index % 10) / f"{index}.jpg" for index in range(50)], 0)
            write_photographs([images / f"{index}.jpg" for index in range(queries)], 1)
            for model in MODELS.value:
                turns = [
                    [measure(form, model, support, images) for form in FORMS.value]
                    for _ in range(TURNS.value)
                ]
                for form, timings in zip(FORMS.value, zip(*turns, strict=True), strict=True):
                    whole, labelling, peak = map(statistics.median, zip(*timings, strict=True))
                    rows.append(
                        {
                            "model": Path(model).name,
                            "form": form,
                            "queries": queries,
                            "turns": TURNS.value,
                            "seconds": round(whole, 1),
                            "images_per_second": round(queries / labelling, 1),
                            "peak_mib": round(peak),
                        }
                    )
    print(tabulate(rows, "keys"))
    if output:
        write_csv(output, list(rows[0]), (row.values() for row in rows))


if __name__ == "__main__":
    run(main)
