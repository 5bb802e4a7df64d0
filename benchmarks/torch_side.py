"""PyTorch in each of its forms. The process that starts this one sets the allocator."""

import concurrent.futures
import functools
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from benchmarks import torch_methods
from benchmarks.cases import Case
from benchmarks.protocol import CLASSES, PER_CLASS, Side, random_images, serve


class TorchSide(Side):
    def __init__(self, case: Case, form: str, shared: Path) -> None:
        self.case, self.form, self.random = case, form, np.random.default_rng(0)
        self.platform, self.device = ("gpu", "cuda") if torch.cuda.is_available() else ("cpu", "cpu")
        self.images = torch.from_numpy(random_images(case)).to(self.device)
        self.dtype = torch.float64 if form == "float64" else torch.float32
        arrays = dict(np.load(shared))
        self.first_rows = arrays.pop("support"), arrays.pop("query")
        self.weights = {
            name: torch.nn.Parameter(to_torch(array).to(self.device, self.dtype))
            for name, array in arrays.items()
        }
        self.optimizer = torch.optim.Adam(self.weights.values(), 1e-3)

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

    def first(self) -> Mapping[str, np.ndarray]:
        found = {"loss": np.array(self._solve(*self.first_rows))}
        return found | {name: to_jax(w.grad) for name, w in self.weights.items() if w.grad is not None}

    def work(self) -> int:
        case, rows = self.case, []
        for _ in range(case.tasks):
            classes = self.random.choice(CLASSES, case.ways, replace=False)
            within = self.random.random((case.ways, PER_CLASS)).argsort()[:, : case.shots + case.queries]
            rows.append(classes[:, None] * PER_CLASS + within)
        self._solve(
            *(part.reshape(case.tasks, -1) for part in np.split(np.stack(rows), [case.shots], axis=2))
        )
        return 1

    def _solve(self, support_rows: np.ndarray, query_rows: np.ndarray) -> float:
        training, weights = self.case.work == "train", list(self.weights.values())

        def solve(loss_fn: Callable[..., Tensor], *rows: np.ndarray) -> tuple[Tensor, ...]:
            loss = loss_fn(
                *(self.images[torch.from_numpy(part).long()].to(self.dtype) / 255 for part in rows)
            ).mean()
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
        return loss.item()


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
