"""`transformers`' network as a competent user would run it, with a linear head on its features.

Forms: `torch` and `onnx` split each operation over the cores. With `-threads`, each core has pictures of its
own. `torch-compile` is for a GPU.
"""

import contextlib
import os
import sys
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image

from benchmarks.labelling.job import CLASSES, Job
from benchmarks.protocol import Side, serve

_SIZE, _MEAN, _DEVIATION = 224, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_CORES = os.cpu_count() or 1

Embed = Callable[[np.ndarray], np.ndarray]


class Network(torch.nn.Module):
    """uint8 [n, size, size, 3] -> float32 [n, width]"""

    def __init__(self, name: str, size: int) -> None:
        super().__init__()
        self.body = transformers.AutoModel.from_pretrained(name, local_files_only=True).eval()
        # The positions are resampled once, and not in every call.
        embeddings, side = self.body.embeddings, size // self.body.config.patch_size
        tokens = torch.zeros(1, side * side + 1, self.body.config.hidden_size)
        embeddings.position_embeddings.data = embeddings.interpolate_pos_encoding(tokens, size, size).detach()
        embeddings.interpolate_pos_encoding = lambda *_: embeddings.position_embeddings
        self.scaling = torch.nn.Parameter(255 * torch.tensor([_MEAN, _DEVIATION]))

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        images = ((pixels - self.scaling[0]) / self.scaling[1]).permute(0, 3, 1, 2)
        return self.body(images).last_hidden_state[:, 0].float()


def on_torch(network: Network, job: Job, form: str, device: str) -> Embed:
    torch.set_float32_matmul_precision("high" if device == "cuda" else "highest")  # TF32, as JAX has there.
    torch.set_num_threads(1 if form.endswith("threads") else _CORES)
    network = network.to(device, getattr(torch, job.precision))
    run = torch.compile(network, mode="reduce-overhead") if form.endswith("compile") else network
    return torch.inference_mode()(lambda pixels: run(torch.from_numpy(pixels).to(device)).cpu().numpy())


def on_onnx(network: Network, job: Job, form: str, example: np.ndarray, folder: Path) -> Embed:
    import onnxruntime
    from onnxruntime import quantization

    path = folder / f"{form}.onnx"
    torch.onnx.export(network.eval(), (torch.from_numpy(example),), path, external_data=False, verbose=False)
    if job.precision == "int8":
        quantization.quantize_dynamic(path, path, op_types_to_quantize=["MatMul"])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1 if form.endswith("threads") else _CORES
    session = onnxruntime.InferenceSession(path, options)
    return lambda pixels: session.run(None, {session.get_inputs()[0].name: pixels})[0]


class PeerSide(Side):
    def __init__(self, job: Job, form: str, shared: Path) -> None:
        transformers.logging.disable_progress_bar()
        self.platform, device = ("gpu", "cuda") if torch.cuda.is_available() else ("cpu", "cpu")
        self.queries, self.size, is_threaded = job.queries, job.size or _SIZE, form.endswith("threads")
        self.batch = min(job.count, 64 if device == "cuda" else 2 if is_threaded else 8)
        self.readers, network = ThreadPoolExecutor(min(8, _CORES)), Network(job.model, self.size)
        self.map = ThreadPoolExecutor(_CORES).map if is_threaded else map
        self.head = np.ones((network.body.config.hidden_size, CLASSES), np.float32)
        with contextlib.redirect_stdout(sys.stderr):
            if form.startswith("onnx"):
                example = np.zeros((self.batch, self.size, self.size, 3), np.uint8)
                self.embed = on_onnx(network, job, form, example, shared.parent)
            else:
                self.embed = on_torch(network, job, form, device)

    def first(self) -> Mapping[str, np.ndarray]:
        for _ in range(3 if self.platform == "gpu" else 1):  # A CUDA graph is recorded after a few calls.
            features = self._features()
        return {"features": features[:1]}

    def work(self) -> int:
        return len(self._features() @ self.head)

    def _features(self) -> np.ndarray:
        pixels = self.readers.map(self._read, self.queries)
        batches = map(np.stack, zip(*[pixels] * self.batch, strict=True))
        return np.concatenate(list(self.map(self.embed, batches)))

    def _read(self, path: Path) -> np.ndarray:
        return np.asarray(
            Image.open(path).convert("RGB").resize((self.size, self.size), Image.Resampling.BICUBIC)
        )


if __name__ == "__main__":
    serve(PeerSide, Job)
