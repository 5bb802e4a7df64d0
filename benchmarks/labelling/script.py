"""`fewshot predict` as a competent user of `transformers` and scikit-learn would write it, for DINOv2.

python -m benchmarks.labelling.script FORM MODEL SUPPORT IMAGES OUTPUT
"""

import csv
import itertools
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
import transformers
from PIL import Image
from sklearn.linear_model import LogisticRegression


def main(form: str, name: str, support: str, images: str, output: str) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModel.from_pretrained(name, local_files_only=True).eval()
    processor = transformers.BitImageProcessorPil.from_pretrained(name, local_files_only=True)
    # `threads` gives each core its own small batches, as the library does. `stock` splits each operation.
    workers, batch = (os.cpu_count() or 1, 2) if form == "threads" else (1, 8)
    if form == "threads":
        torch.set_num_threads(1)

    @torch.inference_mode()
    def embed_batch(paths: tuple[Path, ...]) -> torch.Tensor:
        pixels = processor(
            [Image.open(path).convert("RGB") for path in paths], return_tensors="pt"
        ).pixel_values
        return model(pixels).last_hidden_state[:, 0]

    def embed(paths: list[Path]) -> torch.Tensor:
        with ThreadPoolExecutor(workers) as pool:
            return torch.cat(list(pool.map(embed_batch, itertools.batched(paths, batch, strict=False))))

    examples, queries = sorted(Path(support).glob("*/*")), sorted(Path(images).iterdir())
    head = LogisticRegression(max_iter=1000).fit(embed(examples), [path.parent.name for path in examples])
    chances = head.predict_proba(embed(queries))
    with Path(output).open("w", newline="") as file:
        rows = zip(queries, head.classes_[chances.argmax(axis=1)], chances.max(axis=1), strict=True)
        csv.writer(file).writerows([("path", "label", "confidence"), *rows])


if __name__ == "__main__":
    main(*sys.argv[1:])
