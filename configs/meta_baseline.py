"""Meta-Baseline: a classifier of all training classes goes on as a cosine ProtoNet.

`:cifar` is the second run of the strongest conv4 recipe. The first is `simple_shot.py:cifar`, with
`--workdir=runs/cifar-classes`. `:mini` and `:esc50` likewise follow its presets of those names, in
`runs/mini-classes` and `runs/esc50-classes`.
"""

from ml_collections import ConfigDict

from fewshot_jax.config import CIFAR, PRETRAINED, PRETRAINED_PAPER, base_config

_CIFAR = {
    **CIFAR,
    "model.mirror": True,
    "task.ways": 10,
    "task.shots": 3,
    "task.queries": 3,
    "train.steps": 1000,
    "train.decay_steps": 1000,
    "train.checkpoint_every": 500,
    "train.learning_rate": 3e-4,
    "pretrain.workdir": "runs/cifar-classes",
    "eval.validation_tasks": 100,
}
_MINI = {
    **_CIFAR,
    "data.name": "mini_imagenet",
    "augment.crop": True,
    "task.ways": 16,
    "task.shots": 1,
    "task.queries": 7,
    "train.tasks_per_batch": 1,
    "train.steps": 4000,
    "train.decay_steps": 4000,
    "train.checkpoint_every": 1000,
    "train.log_every": 250,
    "pretrain.workdir": "runs/mini-classes",
}
_ESC50 = {
    "model.norm": "running",
    "train.steps": 200,
    "train.decay_steps": 200,
    "train.checkpoint_every": 100,
    "train.learning_rate": 3e-4,
    "pretrain.workdir": "runs/esc50-classes",
}


def get_config(preset: str = "") -> ConfigDict:
    return base_config(
        "meta_baseline",
        preset,
        default=PRETRAINED,
        paper={**PRETRAINED_PAPER, "train.optimizer": "momentum", "train.weight_decay": 5e-4},
        cifar=_CIFAR,
        mini=_MINI,
        esc50=_ESC50,
    )
