"""The gradient-based methods as users of the `higher` library write them."""

import higher
import torch
from torch import Tensor, nn
from torch.nn import functional

from benchmarks.cases import Case
from benchmarks.torch_methods import BLOCKS, labels, prototypes, repulsion


class Network(nn.Module):
    """An ordinary module whose parameters are `weights`."""

    def __init__(self, weights: dict[str, nn.Parameter]) -> None:
        super().__init__()
        self.body = nn.Sequential()
        for block in BLOCKS:
            filters, channels = weights[f"{block}/kernel"].shape[:2]
            conv = nn.Conv2d(channels, filters, 3, padding=1, bias=False)
            norm = nn.BatchNorm2d(filters, track_running_stats=False)
            conv.weight = weights[f"{block}/kernel"]
            norm.weight, norm.bias = weights[f"{block}/norm/scale"], weights[f"{block}/norm/shift"]
            self.body.extend([conv, norm, nn.ReLU(inplace=True), nn.MaxPool2d(2)])
        self.kernel, self.bias = weights.get("head/kernel"), weights.get("head/bias")

    def forward(self, images: Tensor) -> Tensor:
        features = self.body(images.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)
        return features if self.kernel is None else features @ self.kernel + self.bias


def task_loss(case: Case, network: Network, support: Tensor, query: Tensor) -> Tensor:
    training = case.work == "train"
    inner = torch.optim.SGD((network.body if case.adapts == "body" else network).parameters(), case.rate)
    with higher.innerloop_ctx(
        network, inner, copy_initial_weights=not training, track_higher_grads=training
    ) as (fast, optimizer):
        for _ in range(case.steps):
            outputs = fast(support)
            is_npmaml = case.method == "npmaml"
            optimizer.step(
                repulsion(case, outputs)
                if is_npmaml
                else functional.cross_entropy(outputs, labels(case, support))
            )
        with torch.set_grad_enabled(training):
            logits = -torch.cdist(fast(query), prototypes(case, outputs)) if is_npmaml else fast(query)
            return functional.cross_entropy(logits, labels(case, query))
