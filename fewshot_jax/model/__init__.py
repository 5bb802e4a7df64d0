"""A trained run or a pretrained network, opened for use."""

import dataclasses
import logging
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
from flax.errors import FlaxError
from ml_collections import ConfigDict

from fewshot_jax import heads
from fewshot_jax.config import base_config, completed, compose
from fewshot_jax.config.build import build_learner
from fewshot_jax.config.signature import SIGNATURE, agree, signature
from fewshot_jax.data import Encoding, Format
from fewshot_jax.data.leaks import Seen
from fewshot_jax.data.loading import default_format, encoding_from_record
from fewshot_jax.data.names import spelt
from fewshot_jax.errors import UserError, require_choice
from fewshot_jax.learner import Learner, Variables
from fewshot_jax.learners import Composed
from fewshot_jax.learners.calibrated import CONVOLUTIONAL_PRIOR, TRANSFORMER_PRIOR, WHISPER_PRIOR, Calibrated
from fewshot_jax.learners.prompted import Prompted
from fewshot_jax.methods import adapters
from fewshot_jax.nets import Backbone, hub, precision
from fewshot_jax.nets.hub.network import Pretrained
from fewshot_jax.nets.language_model import LanguageModel
from fewshot_jax.nets.norm import STATISTICS
from fewshot_jax.nets.transformer import Transformer
from fewshot_jax.nets.weights import select
from fewshot_jax.nets.whisper import Whisper
from fewshot_jax.runtime import user_code
from fewshot_jax.targets import Classes, Target
from fewshot_jax.targets.base import require_kind
from fewshot_jax.task import Examples, Task
from fewshot_jax.workdir import Workdir, shipped_names
from fewshot_jax.workdir.formats import format_record, read_format

logger = logging.getLogger(__name__)

DEFAULT = "facebook/dinov2-small"
FEATURES = "features"  # The model without a network, for inputs that are features already.
DEFAULT_METHOD = heads.ShrinkageLDA.name
METHODS = (*heads.UNTRAINED, *adapters.METHODS)  # What any model's backbone can be used with.
_MOST_HELD_FROM_A_PROMPT = 16


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model:
    """A learner with its trained variables, and the encoding and the target that they were trained with.

    Attributes:
        step: Of its checkpoint.
        network: The description of a pretrained backbone.
        method: One of `METHODS` or a `FILE.py:NAME`, in place of the config's.
        trust: The files that the user has named, and that it may run.
        is_fixed: Whether it comes from `with_fixed_backbone`.
        precision: Of a frozen transformer's products, where it embeds inputs for a classifier.
    """

    path: Path
    config: ConfigDict
    encoding: Encoding
    target: Target
    learner: Any
    variables: Variables
    step: int
    seen: Seen
    network: Pretrained | None = None
    method: str | None = None
    trust: tuple[str, ...] = ()
    is_fixed: bool = False
    precision: str = "float32"

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        checkpoint: str = "best",
        backbone: str | None = None,
        trust: str | Sequence[str] = (),
    ) -> Model:
        """Opens a workdir at its `best` or `latest` checkpoint, a shipped model, or a pretrained network.

        Args:
            backbone: The `FILE.py:NAME` of a run that was trained on your own backbone.
            trust: The files of a run's own method, backbone or dataset. No other file that it names is run.
        """
        require_choice("checkpoint", checkpoint, ("best", "latest"))
        run = Workdir.named(name := os.fspath(path))
        if not run.path.is_dir() or hub.holds_network(run.path):
            try:
                return cls._pretrained(name)
            except hub.UnknownModel as error:
                names = ", ".join([DEFAULT, *shipped_names()])
                raise UserError(
                    f"Unknown model {name!r}: give a workdir, a folder of weights, or a name such as {names}."
                ) from error
        model = cls.from_record(record := run.record(), backbone, trust)
        if (trained := record.get(SIGNATURE)) and not agree(
            trained, signature(model.config, read_format(record))
        ):
            logger.warning(
                "%s computes something else than when %s was trained.", model.method_name, run.path
            )
        variables, step = run.variables(checkpoint)
        return dataclasses.replace(model, path=run.path, variables=variables, step=step, seen=run.seen())

    @classmethod
    def from_record(
        cls, record: Mapping[str, Any], backbone: str | None = None, trust: str | Sequence[str] = ()
    ) -> Model:
        """The model that `record` describes, without variables. Only a captioner looks up a network."""
        config, trust = completed(record["config"]), (trust,) if isinstance(trust, str) else tuple(trust)
        network = Pretrained.from_json(record["network"]) if record.get("network") else None
        if backbone and user_code.names_code(backbone) and user_code.names_code(config.model.backbone):
            config.model.backbone = backbone
        else:
            config.model.backbone = user_code.trusted(config.model.backbone, trust, "backbone")
        config.method.name = user_code.trusted(config.method.name, trust, "method")
        body = Backbone.of() if config.model.backbone == FEATURES else None
        learner = build_learner(config, network.backbone(config.model.blocks) if network else body)
        if (method := record.get("method")) and isinstance(learner, Composed) and not record.get("modulated"):
            learner = dataclasses.replace(learner, modulation=None)
        model = cls(Path(), config, *read_format(record), learner, {}, 0, Seen(), network, trust=trust)
        model = dataclasses.replace(model, precision=record.get("precision", model.precision))
        model = model.using(method and user_code.trusted(method, trust, "method"))
        return model.with_fixed_backbone({}) if record.get("fixed") else model

    @classmethod
    def of_features(cls, encoding: Encoding) -> Model:
        """The model whose features are its inputs."""
        return cls._untrained(FEATURES, encoding, Backbone.of(), {})

    @classmethod
    def _pretrained(cls, name: str) -> Model:
        network, weights = hub.describe(name), hub.Weights(name)
        body = network.backbone(weights=weights)
        assert body.weights is not None
        encoding = encoding_from_record(hub.encoding_record(name))
        return cls._untrained(name, encoding, network.backbone(), body.weights(), network)

    @classmethod
    def _untrained(
        cls,
        name: str,
        encoding: Encoding,
        body: Backbone,
        params: Variables,
        network: Pretrained | None = None,
    ) -> Model:
        is_prompted = isinstance(body.architecture, LanguageModel)
        config = base_config("meta_icl" if is_prompted else "protonet")
        config.update_from_flattened_dict({"model.backbone": name, "data.name": "", "task.queries": 15})
        variables: Variables = {"params": params | {"head": {}}, STATISTICS: {}}
        learner = build_learner(config, body)
        target = learner.target_for(Classes())
        model = cls(Path(name), config, encoding, target, learner, variables, 0, Seen(), network)
        return model if is_prompted else model.using(DEFAULT_METHOD)

    @property
    def is_trained(self) -> bool:
        """Whether it comes from a run, and so has a method of its own."""
        return bool(self.config.data.name)

    @property
    def is_transformer(self) -> bool:
        """Whether its backbone is a pretrained one."""
        return self.network is not None and isinstance(self.network.architecture, Transformer)

    @property
    def preprocessing(self) -> Any:
        """Its encoding, by the name that records and `read_image` use."""
        return self.encoding

    @property
    def method_name(self) -> str:
        """What results call it."""
        return user_code.short(self.method or self.config.method.name)

    def record(self) -> dict[str, Any]:
        """What `from_record` reads, as JSON values."""
        return {
            "name": os.fspath(self.path),
            "config": self.config.to_dict(),
            **format_record(Format(self.encoding, self.target)),
            "network": self.network and self.network.to_json(),
            "method": self.method,
            "fixed": self.is_fixed,
            "precision": self.precision,
            "modulated": getattr(self.learner, "modulation", None) is not None,
        }

    def using(self, method: str | None) -> Model:
        """The same backbone under one of `METHODS`, or under your own. None keeps the model as it is."""
        if method is None or self._is_own(method):
            return self
        if isinstance(own := self.learner, Prompted):
            return dataclasses.replace(self, learner=own.for_testing(method), method=method)
        if not isinstance(own, Composed):
            raise UserError(f"{self.method_name} has no backbone for {method} to use: leave out the method.")
        network, view = self.network, self._second_view(method)
        body = network.backbone(self.config.model.blocks, second_view=bool(view)) if network else own.backbone
        if method in heads.UNTRAINED:
            head = heads.Selected(*view) if view else heads.UNTRAINED[method]
            learner = Composed(body, head, norm=own.norm, mirror=own.mirror)
        else:
            if not user_code.names_code(method):
                require_choice("method", method, METHODS)
            learner = compose(method, body, own.norm, own.mirror)
        if user_code.names_code(method):
            method = user_code.absolute(method)
            self._require_no_new_params(learner, method)
        for pattern in learner.adapts if self.variables else ():
            if pattern != "head" and not select(self.variables["params"], (pattern,)):
                raise UserError(
                    f"{method} adapts '{pattern}', which this backbone lacks: use another method."
                )
        return dataclasses.replace(
            self, learner=dataclasses.replace(learner, modulation=own.modulation), method=method
        )

    def answering(self, dataset: str | None = None) -> Model:
        """A language model for that data's targets, or for classes, whatever it was trained on."""
        if not isinstance(self.learner, Prompted):
            return self
        target = default_format(dataset).target if dataset else Classes()
        return dataclasses.replace(self, target=self.learner.target_for(target))

    def at(self, size: int | None = None, wanted: str = "float32") -> Model:
        """The same for pictures of another size, with a transformer's products in that precision."""
        chosen = precision.chosen(wanted)
        if wanted == "bfloat16" and not self.is_transformer:
            raise UserError(f"{self.path} is not a pretrained transformer: leave out the precision.")
        encoding, chosen = self.encoding.resized(size), chosen if self.is_transformer else "float32"
        if size:
            self.tester(2, encoding=encoding)
        return dataclasses.replace(self, encoding=encoding, precision=chosen)

    def with_fixed_backbone(self, variables: Variables) -> Model:
        """Only its head still depends on the support set. The backbone has these variables."""
        learner = Composed(self.learner.backbone, self.learner.head, norm="running")
        return dataclasses.replace(self, learner=learner, variables=variables, is_fixed=True)

    def tester(
        self,
        ways: int,
        predictor: str | None = None,
        steps: int | None = None,
        encoding: Encoding | None = None,
    ) -> Any:
        """The learner for `ways` classes of inputs in that encoding. Raises the reason if there is none."""
        changes = () if predictor is None and steps is None else (predictor, steps)
        swaps = predictor in heads.UNTRAINED and self._second_view(predictor) != self._second_view(
            self.method
        )
        learner = (self.using(predictor) if swaps else self).learner.for_testing(*changes)
        learner.require_target(self.target)
        learner.require_ways(self.variables, ways)
        if encoding and encoding.shape != self.encoding.shape:
            try:
                jax.eval_shape(
                    learner.solve, self.variables, self.blank_task(ways, ways, encoding), jax.random.key(0)
                )
            except (TypeError, ValueError, FlaxError) as error:
                raise UserError(
                    "Its weights fit only its training image size: use that size or the nil predictor."
                ) from error
        return learner

    def blank_task(self, examples: int, ways: int, encoding: Encoding | None = None) -> Task:
        """A task whose inputs are zeros, for its shapes."""
        encoding, (targets, width) = encoding or self.encoding, self.target.made_up(examples, ways)
        inputs = encoding.to_float(jnp.zeros((examples, *encoding.shape), encoding.dtype))
        names = spelt(self.target, ["a"] * ways)
        return Task(*[Examples(inputs, jnp.array(targets), None, width, self.target, names)] * 2)  # type: ignore[arg-type]

    def calibrated(self, tester: Learner) -> Calibrated:
        """The tester with calibrated confidences. A run's own head starts from its trained scale."""
        require_kind(self.target, Calibrated.targets, "Calibration")
        if isinstance(tester, Prompted):
            return Calibrated(tester, most_held=_MOST_HELD_FROM_A_PROMPT)
        if self.method is None and tester.predictor_name == self.learner.predictor_name:
            return Calibrated(tester)
        if self.network and isinstance(self.network.architecture, Whisper):
            return Calibrated(tester, WHISPER_PRIOR)
        return Calibrated(tester, TRANSFORMER_PRIOR if self.is_transformer else CONVOLUTIONAL_PRIOR)

    def __repr__(self) -> str:
        return f"Model({self.method_name}, {os.fspath(self.path)!r}, step {self.step:,})"

    def _second_view(self, method: str | None) -> tuple[int, float] | None:
        """The `auto` head reads more of a pretrained network than the others do."""
        return self.network.second_view if self.network and method == heads.Selected.name else None

    def _is_own(self, method: str) -> bool:
        return user_code.names_code(method) and user_code.absolute(method) == (
            self.method or self.config.method.name
        )

    def _require_no_new_params(self, learner: Learner, method: str) -> None:
        if isinstance(learner, Composed):
            params = jax.eval_shape(lambda: learner.init(jax.random.key(0), self.blank_task(2, 2)))["params"]
            if not jax.tree.leaves(
                [tree for name, tree in params.items() if name not in learner.backbone.names]
            ):
                return
        raise UserError(
            f"{user_code.short(method)} has parameters of its own: train it with `fewshot train`."
        )
