"""A trained run or a pretrained network, opened for use."""

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
from ml_collections import ConfigDict

from fewshot_jax import heads, workdir
from fewshot_jax.calibrated import CONVOLUTIONAL_LAW, TRANSFORMER_LAW, Calibrated
from fewshot_jax.config import base_config, completed, compose
from fewshot_jax.config.build import BACKBONES, build_backbone, build_learner
from fewshot_jax.data import Preprocessing
from fewshot_jax.data.regression import Scaling, is_regression
from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.leaks import Seen
from fewshot_jax.learner import Variables
from fewshot_jax.methods import Composed, adapters
from fewshot_jax.nets import hub, own
from fewshot_jax.nets.network import Pretrained
from fewshot_jax.nets.norm import STATISTICS
from fewshot_jax.nets.vit import ViT
from fewshot_jax.paths import user_path
from fewshot_jax.weights import select

SHIPPED = Path(__file__).with_name("shipped")
DEFAULT = "facebook/dinov2-small"
DEFAULT_METHOD = heads.ShrinkageLDA.name
METHODS = (*heads.UNTRAINED, *adapters.METHODS)  # What any model's backbone can be used with.


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    path: Path
    config: ConfigDict
    encoding: Preprocessing | Scaling  # How data becomes its inputs.
    learner: Composed
    variables: Variables
    step: int
    seen: Seen
    network: Pretrained | None = None  # If the backbone is a pretrained one.
    method: str | None = None  # One of `METHODS`, in place of the config's.

    @property
    def preprocessing(self) -> Preprocessing:
        if isinstance(self.encoding, Scaling):
            raise UserError(f"{self.path} is a regression model and takes no images: choose another one.")
        return self.encoding

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], checkpoint: str = "best", backbone: str | None = None
    ) -> "Model":
        """Opens a workdir at its `best` or `latest` checkpoint, a shipped model, or a pretrained network.

        Args:
            backbone: The `FILE.py:NAME` of a run that was trained on such a backbone. No stored name is run.
        """
        require_choice("checkpoint", checkpoint, ("best", "latest"))
        name, shipped = (
            os.fspath(path),
            sorted(each.parent.name for each in SHIPPED.glob(f"*/{workdir.RECORD}")),
        )
        folder = SHIPPED / name if name in shipped else user_path(name)
        if not folder.is_dir() or hub.holds_network(folder):
            try:
                return cls._pretrained(name)
            except hub.UnknownModel as error:
                names = ", ".join([DEFAULT, *shipped])
                raise UserError(
                    f"Unknown model {name!r}: give a workdir, a folder of weights, or a name such as {names}."
                ) from error
        run = workdir.Workdir(folder)
        model = cls.from_record(run.record(), backbone)
        variables, step = run.variables(checkpoint)
        return dataclasses.replace(model, path=run.path, variables=variables, step=step, seen=run.seen())

    @classmethod
    def from_record(cls, record: Mapping[str, Any], backbone: str | None = None) -> "Model":
        """The model that `record` describes, without variables. It opens no file and no connection."""
        config = completed(record["config"])
        stored = record["preprocessing"]
        encoding = Scaling(**stored) if is_regression(config.data.name) else Preprocessing.from_record(stored)
        network = Pretrained.from_json(record["network"]) if record.get("network") else None
        if not network and config.model.backbone not in BACKBONES:
            if not (backbone and own.names_code(backbone)):
                raise UserError(
                    f"This model's backbone is code, {config.model.backbone}: if you trust that file, "
                    "name it yourself with --backbone=FILE.py:NAME."
                )
            config.model.backbone = backbone
        body = network.backbone(config.model.blocks) if network else build_backbone(config)
        model = cls(Path(), config, encoding, build_learner(config, body), {}, 0, Seen(), network)
        if record.get("method") and not record.get("modulated"):
            model = dataclasses.replace(model, learner=dataclasses.replace(model.learner, modulation=None))
        return model.using(record.get("method"))

    @classmethod
    def _pretrained(cls, name: str) -> "Model":
        network, config = hub.describe(name), base_config("protonet")
        config.update_from_flattened_dict({"model.backbone": name, "data.name": "", "task.queries": 15})
        body = network.backbone(config.model.blocks, hub.Weights(name))
        assert body.weights is not None
        variables: Variables = {"params": body.weights() | {"head": {}}, STATISTICS: {}}
        learner = build_learner(config, dataclasses.replace(body, weights=None))
        return cls(Path(name), config, network.uncropped, learner, variables, 0, Seen(), network).using(
            DEFAULT_METHOD
        )

    def record(self) -> dict[str, Any]:
        return {
            "name": os.fspath(self.path),
            "config": self.config.to_dict(),
            "preprocessing": dataclasses.asdict(self.encoding),
            "network": self.network and self.network.to_json(),
            "method": self.method,
            "modulated": self.learner.modulation is not None,
        }

    def using(self, method: str | None) -> "Model":
        """The same backbone under one of `METHODS`. None keeps the model as it is."""
        if method is None:
            return self
        require_choice("method", method, METHODS)
        body, norm, mirror = self.learner.backbone, self.learner.norm, self.learner.mirror
        learner = (
            compose(method, body, norm, mirror)
            if method in adapters.METHODS
            else Composed(body, heads.UNTRAINED[method], norm=norm, mirror=mirror)
        )
        learner = dataclasses.replace(learner, modulation=self.learner.modulation)
        for pattern in learner.adapts if self.variables else ():
            if pattern != "head" and not select(self.variables["params"], (pattern,)):
                raise UserError(
                    f"{method} adapts '{pattern}', which this backbone lacks: use another method."
                )
        return dataclasses.replace(self, learner=learner, method=method)

    def tester(
        self, ways: int, predictor: str | None = None, steps: int | None = None, size: int | None = None
    ) -> Composed:
        """The learner for `ways` classes of images of that size. Raises the reason if there is none."""
        learner = self.learner.for_testing(predictor, steps)
        if isinstance(self.encoding, Scaling) and not learner.head.regresses:
            raise UserError("Regression has only the run's own predictor, ridge and gp.")
        if size is not None and size != self.preprocessing.size:
            if self.config.model.backbone == "mlp":
                raise UserError("An MLP fits only its training image size.")
            is_own = self.method is None and learner.head.name == self.learner.head.name
            has_weights = any(leaf.ndim for leaf in jax.tree.leaves(self.variables["params"]["head"]))
            if learner.head.centred or (is_own and has_weights):
                raise UserError(
                    "A head with weights fits only its training image size: use the nil predictor."
                )
        jax.eval_shape(lambda params: learner.head.start(params, ways), self.variables["params"]["head"])
        return learner

    def calibrated(self, tester: Composed) -> Calibrated:
        """Logits under the head that a run was trained with are on a sensible scale already."""
        if self.method is None and tester.head.name == self.learner.head.name:
            return Calibrated(tester)
        is_transformer = self.network is not None and isinstance(self.network.architecture, ViT)
        return Calibrated(tester, TRANSFORMER_LAW if is_transformer else CONVOLUTIONAL_LAW)
