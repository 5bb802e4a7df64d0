"""`fewshot predict` as a competent user of `transformers` would write it, with the nearest class by cosine.

python -m benchmarks.torch_predict FORM MODEL SUPPORT IMAGES OUTPUT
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


def main(form: str, name: str, support: str, images: str, output: str) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModel.from_pretrained(name, local_files_only=True).eval()
    is_resnet = model.config.model_type == "resnet"
    kinds = {"resnet": "ConvNext", "dinov2": "Bit", "vit": "ViT"}
    kind = getattr(transformers, f"{kinds[model.config.model_type]}ImageProcessorPil")
    processor = kind.from_pretrained(name, local_files_only=True)
    # `threads` gives each core its own small batches, as the library does. `stock` splits each operation.
    workers, batch = (os.cpu_count() or 1, 2) if form == "threads" else (1, 8)
    if form == "threads":
        torch.set_num_threads(1)
    layout = torch.channels_last if is_resnet else torch.contiguous_format
    model = model.to(memory_format=layout)

    @torch.inference_mode()
    def embed_batch(paths: list[Path]) -> torch.Tensor:
        pixels = processor([Image.open(path) for path in paths], return_tensors="pt").pixel_values
        outputs = model(pixels.contiguous(memory_format=layout))
        features = outputs.pooler_output.flatten(1) if is_resnet else outputs.last_hidden_state[:, 0]
        return torch.nn.functional.normalize(features)

    def embed(paths: list[Path]) -> torch.Tensor:
        with ThreadPoolExecutor(workers) as pool:
            return torch.cat(
                list(pool.map(embed_batch, (paths[i : i + batch] for i in range(0, len(paths), batch))))
            )

    classes, queries = sorted(Path(support).iterdir()), sorted(Path(images).iterdir())
    examples = [sorted(folder.iterdir()) for folder in classes]
    features = embed(list(itertools.chain(*examples))).split([len(each) for each in examples])
    directions = torch.nn.functional.normalize(torch.stack([each.mean(0) for each in features]))
    print("Fitted.", flush=True)
    confidence, labels = (20 * embed(queries) @ directions.T).softmax(1).max(1)
    with Path(output).open("w", newline="") as file:
        rows = zip(queries, (classes[label].name for label in labels), confidence.tolist(), strict=True)
        csv.writer(file).writerows([("path", "label", "confidence"), *rows])
    print("Wrote the rows.", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
