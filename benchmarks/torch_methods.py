"""The methods in PyTorch, with functional weights that have the library's names."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from benchmarks.cases import Case

Weights = dict[str, Tensor]
Body = Callable[[Weights, Tensor], Tensor]

BLOCKS = ("early/block1", "early/block2", "early/block3", "penult/block4")


def conv4(weights: Weights, images: Tensor) -> Tensor:
    """[n, h, w, c] -> [n, features], in channels-last memory and with the ReLU after the pooling."""
    maps = images.permute(0, 3, 1, 2)
    for block in BLOCKS:
        maps = functional.conv2d(maps, weights[f"{block}/kernel"], padding=1)
        scale, shift = weights[f"{block}/norm/scale"], weights[f"{block}/norm/shift"]
        maps = functional.batch_norm(maps, None, None, scale, shift, training=True)
        maps = functional.max_pool2d(maps, 2).relu()
    return maps.permute(0, 2, 3, 1).flatten(1)


def labels(case: Case, examples: Tensor) -> Tensor:
    return torch.arange(case.ways, device=examples.device).repeat_interleave(len(examples) // case.ways)


def prototypes(case: Case, features: Tensor) -> Tensor:
    return features.view(case.ways, case.shots, -1).mean(1)


def repulsion(case: Case, features: Tensor) -> Tensor:
    others = labels(case, features)[:, None] != torch.arange(case.ways, device=features.device)
    squares = (features[:, None] - prototypes(case, features).detach()).square().sum(-1)
    return -(torch.where(others, squares, 1).sqrt() * others).sum() / others.sum()


def task_loss(
    case: Case, weights: Weights, support: Tensor, query: Tensor, body: Body = conv4, functorch: bool = False
) -> Tensor:
    """The query loss after adaptation.

    Args:
        body: Stands in for `conv4` wherever no second derivative is needed: compiled code has none.
        functorch: Differentiate with `torch.func`, which `vmap` needs.
    """
    training = case.work == "train"
    second_order = training and case.method != "fomaml"
    adapting = [
        name for name in weights if case.adapts in ("all", "head" if name.startswith("head") else "body")
    ]
    with torch.set_grad_enabled(training):
        frozen = body(weights, support) if case.adapts in ("head", "none") else None

    def linear(weights: Weights, features: Tensor) -> Tensor:
        return torch.addmm(weights["head/bias"], features, weights["head/kernel"])

    def inner_loss(fast: Weights) -> tuple[Tensor, Tensor]:
        current = weights | fast
        features = (conv4 if second_order else body)(current, support) if frozen is None else frozen
        if case.method == "npmaml":
            return repulsion(case, features), features
        return functional.cross_entropy(linear(current, features), labels(case, support)), features

    fast, before = {name: weights[name] for name in adapting}, frozen
    for step in range(case.steps):
        if functorch:
            gradient, features = torch.func.grad(inner_loss, has_aux=True)(fast)
            slopes = [slope if second_order else slope.detach() for slope in gradient.values()]
        else:
            loss, features = inner_loss(fast)
            slopes = list(torch.autograd.grad(loss, list(fast.values()), create_graph=second_order))
        fast = {name: fast[name] - case.rate * slope for name, slope in zip(fast, slopes, strict=True)}
        before = features if step == 0 else before

    with torch.set_grad_enabled(training):
        features = body(weights | fast, query)
        if "head/kernel" in weights:
            logits = linear(weights | fast, features)
        else:
            assert before is not None
            distances = torch.cdist(features, prototypes(case, before))
            logits = -distances if case.method == "npmaml" else -distances.square()
        return functional.cross_entropy(logits, labels(case, query))
