"""PyTorch in each of its forms. The process that starts this one sets the allocator."""

import concurrent.futures
import functools
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks import torch_cuda, torch_methods
from benchmarks.cases import Case
from benchmarks.protocol import CLASSES, GPU_REPEATS, PER_CLASS, TUNED_FORMS, Side, random_images, serve


class TorchSide(Side):
    def __init__(self, case: Case, form: str, shared: Path) -> None:
        self.case, self.form, self.random = case, form, np.random.default_rng(0)
        self.platform, self.device = ("gpu", "cuda") if torch.cuda.is_available() else ("cpu", "cpu")
        self.images = torch.from_numpy(random_images(case)).to(self.device)
        self.dtype = torch.float64 if form == "float64" else torch.float32
        arrays = dict(np.load(shared))
        self.first_rows = [self._indices(arrays.pop(part)) for part in ("support", "query")]
        weights = {name: to_torch(array).to(self.device, self.dtype) for name, array in arrays.items()}
        self.channels_first = (self.platform, form) == ("gpu", "vmap")  # It cannot run in the other layout.
        self.weights = {
            name: torch.nn.Parameter(weight.contiguous() if self.channels_first else weight)
            for name, weight in weights.items()
        }
        self.is_graph = self.platform == "gpu" and form in TUNED_FORMS["gpu"]
        torch.backends.cudnn.benchmark = self.is_graph
        self.optimizer = torch.optim.Adam(
            self.weights.values(), 1e-3, capturable=self.is_graph, fused=self.is_graph or None
        )
        self.solve: Callable[..., Tensor] = self._solve

        self.task_loss: Callable[..., Tensor]
        if form == "higher":
            from benchmarks import higher_methods

            self.task_loss = functools.partial(
                higher_methods.task_loss, case, higher_methods.Network(self.weights)
            )
        else:
            body = (
                torch.compile(torch_methods.conv4, dynamic=False)
                if form == "compile"
                else torch_methods.conv4
            )
            self.task_loss = functools.partial(
                torch_methods.task_loss, case, dict(self.weights), body=body, functorch=form == "vmap"
            )
        self.map: Callable = map
        if form == "threads":  # One task per core, as on JAX's side.
            workers = min(torch.get_num_threads(), case.tasks)
            torch.set_num_threads(torch.get_num_threads() // workers)
            self.map = concurrent.futures.ThreadPoolExecutor(workers).map
        elif self.is_graph and form in ("streams", "compile"):
            streams = [torch.cuda.Stream() for _ in range(case.tasks)]
            self.map = functools.partial(torch_cuda.map_on_streams, streams)

    def first(self) -> Mapping[str, np.ndarray]:
        if self.is_graph:
            initial = {name: weight.detach().clone() for name, weight in self.weights.items()}
            self.solve = torch_cuda.as_graph(self._solve, *self.first_rows)
            for name, weight in self.weights.items():
                weight.detach().copy_(initial[name])
        found = {"loss": np.array(self.solve(*self.first_rows).item())}
        return found | {name: to_jax(w.grad) for name, w in self.weights.items() if w.grad is not None}

    def work(self) -> int:
        case, repeats = self.case, GPU_REPEATS if self.platform == "gpu" else 1
        tasks = (repeats, case.tasks)
        classes = self.random.random((*tasks, CLASSES)).argsort()[..., : case.ways, None]
        within = self.random.random((*tasks, case.ways, PER_CLASS)).argsort()[
            ..., : case.shots + case.queries
        ]
        parts = np.split(classes * PER_CLASS + within, [case.shots], axis=-1)
        for support, query in zip(*(self._indices(part.reshape(*tasks, -1)) for part in parts), strict=True):
            loss = self.solve(support, query)
        loss.item()
        return repeats

    def peak_bytes(self) -> int:
        return torch.cuda.max_memory_allocated() if self.platform == "gpu" else super().peak_bytes()

    def _indices(self, rows: np.ndarray) -> Tensor:
        return torch.from_numpy(rows).long().to(self.device)

    def _images(self, rows: Tensor) -> Tensor:
        images = self.images[rows].to(self.dtype) / 255
        return images.movedim(-1, -3).contiguous().movedim(-3, -1) if self.channels_first else images

    def _solve(self, support_rows: Tensor, query_rows: Tensor) -> Tensor:
        training, weights = self.case.work == "train", list(self.weights.values())

        def solve(loss_fn: Callable[..., Tensor], *rows: Tensor) -> tuple[Tensor, ...]:
            loss = loss_fn(*map(self._images, rows)).mean()
            return loss.detach(), *(torch.autograd.grad(loss, weights) if training else ())

        if self.form == "vmap":
            results = [solve(torch.func.vmap(self.task_loss), support_rows, query_rows)]
        else:
            results = list(self.map(functools.partial(solve, self.task_loss), support_rows, query_rows))
        loss, *gradients = (
            functools.reduce(torch.add, each) / len(results) for each in zip(*results, strict=True)
        )
        if training:
            for weight, gradient in zip(weights, gradients, strict=True):
                weight.grad = gradient
            self.optimizer.step()
        return loss


def to_torch(array: np.ndarray) -> Tensor:
    tensor = torch.from_numpy(array)
    return (
        tensor.permute(3, 2, 0, 1).contiguous(memory_format=torch.channels_last)
        if array.ndim == 4
        else tensor
    )


def to_jax(tensor: Tensor) -> np.ndarray:
    return (tensor.permute(2, 3, 1, 0) if tensor.ndim == 4 else tensor).cpu().numpy()


if __name__ == "__main__":
    serve(TorchSide)
