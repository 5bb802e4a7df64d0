"""One config, from data to `result.json`."""

import contextlib
import dataclasses
import importlib.metadata
import logging
import math
import os
from collections.abc import Iterator

import jax
from jax.experimental import multihost_utils
from ml_collections import ConfigDict

import fewshot_jax
from fewshot_jax import sources, workdir
from fewshot_jax.analysis.fit import plot_fit
from fewshot_jax.build import (
    build_learner,
    build_pretrainer,
    build_schedule,
    build_shape,
    build_trainer,
    is_pretrained,
)
from fewshot_jax.config import check_ranges, completed, pretraining_config
from fewshot_jax.data import Dataset, Preprocessing
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.regression import Scaling, is_regression, load_regression
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation import evaluate, regression_figures
from fewshot_jax.identity import Record, default_path, fingerprint, require_own
from fewshot_jax.leaks import Seen, unseen
from fewshot_jax.model import Model
from fewshot_jax.nets import hub
from fewshot_jax.training import Run, Schedule, pretrain, train
from fewshot_jax.workdir import Workdir

logger = logging.getLogger(__name__)

_PLOTTED_TASKS = 3


class Experiment:
    """Everything that a config describes. Building it checks the config and the data, and writes no run."""

    def __init__(self, config: ConfigDict) -> None:
        config = completed(config.to_dict())
        check_ranges(config)
        self.config, self.learner = config, build_learner(config)
        names, test_names = sources.parse_names(config.data.name), sources.parse_names(config.data.test)
        if not names:
            raise UserError("data.name is empty: give a dataset's name or a path.")
        self.config.data.update(name=",".join(names), test=",".join(test_names))
        self.network = hub.describe(config.model.backbone) if is_pretrained(config.model.backbone) else None
        self._open_data(self.network.uncropped if self.network else None)

    def _open_data(self, required: Preprocessing | None) -> None:
        """Builds all that depends on the data, which gets the `required` preprocessing or its own."""
        config, shape = self.config, build_shape(self.config)
        names, test_names = sources.parse_names(config.data.name), sources.parse_names(config.data.test)
        self.preprocessing, opened = _open(
            [*names, *test_names], len(names), config.data.image_size, required
        )
        self.datasets = opened[: len(names)]
        self.tested = opened[len(names) :] or self._having("test")
        start = config.pretrain.workdir
        self.earlier = Model.load(start, backbone=config.model.backbone) if start else None
        own, inherited = Seen.of(self.datasets), self.earlier.seen if self.earlier else Seen()
        self._seen = Seen.joined([own, inherited])
        self.tested = [unseen(dataset, "test", self._seen) for dataset in self.tested]

        self.trainer = build_trainer(config, self.learner, self.datasets)
        self.pretraining = first = pretraining_config(config)
        self.pretrainer = build_pretrainer(first, self.learner, self.datasets) if first else None
        if self.earlier:
            self.trainer.require_fit(self.earlier.variables)
            taught, wanted = (
                [(each["dataset"], each["train"]) for each in seen.classes[: len(self.datasets)]]
                for seen in (inherited, own)
            )
            if config.classes.distil and (
                taught != wanted or self.earlier.config.classes.cosine != config.classes.cosine
            ):
                raise UserError(
                    f"{start} cannot teach this run: it has other classes or another classes.cosine."
                )
        validated = [unseen(dataset, "val", self._seen) for dataset in self._having("val")]
        self.validation = Episodes(validated, "val", shape) if validated else None
        self.test = Episodes(self.tested, "test", shape) if self.tested else None

    def run(self, path: str | os.PathLike[str] | None = None) -> list[Record]:
        """Trains or resumes each seed, and tests its best checkpoint. Returns the results."""
        with self._trained(path, math.inf) as runs:
            if self.test is None:
                logger.warning("There are no test classes, so there is no %s.", workdir.RESULT)
                return []
            return [self._test(run, self.test) for run in runs]

    def train(self, path: str | os.PathLike[str] | None = None, deadline: float = math.inf) -> bool:
        """Trains without testing, up to the first checkpoint after `deadline`. Returns whether it is done."""
        with self._trained(path, deadline) as runs:
            return all(run.workdir.latest.step() == self.config.train.steps for run in runs)

    @contextlib.contextmanager
    def _trained(self, path: str | os.PathLike[str] | None, deadline: float) -> Iterator[list[Run]]:
        config = self.config
        root = Workdir(path or default_path(self._record(config.seed), config.train.seeds))
        earlier = self.earlier.variables if self.earlier else None
        runs = [Run(config.seed, root, earlier)]
        if config.train.seeds > 1:
            seeds = range(config.seed, config.seed + config.train.seeds)
            runs = [Run(seed, root.for_seed(seed), earlier) for seed in seeds]
        other_layout = not root.is_unused() if config.train.seeds > 1 else bool(root.seeds())
        if other_layout:
            raise UserError(f"{root.path} belongs to a run with another train.seeds: choose another workdir.")
        for run in [*runs, *(Run(each.record()["config"]["seed"], each) for each in root.seeds())]:
            require_own(run.workdir, self._record(run.seed))
            if isinstance(self.preprocessing, Preprocessing) and not run.workdir.is_unused():
                recorded = Preprocessing.from_record(run.workdir.record()["preprocessing"])
                if recorded != self.preprocessing:  # A run goes on as it began, whatever the default is now.
                    self._open_data(recorded)

        with contextlib.ExitStack() as locks:
            for run in runs:
                locks.enter_context(run.workdir.locked())
            multihost_utils.sync_global_devices("workdirs checked")
            for run in runs:
                self._describe(run)
            logger.info("Workdir: %s", root.path)
            self._warn()
            schedule = Schedule(
                config.train.steps,
                config.train.checkpoint_every,
                config.train.log_every,
                config.eval.validation_tasks,
                deadline,
            )
            started: list[Run] | None = runs
            if self.pretraining and self.pretrainer:
                first = dataclasses.replace(schedule, steps=self.pretraining.train.steps)
                started = pretrain(self.pretrainer, runs, first, self.validation)
            train(self.trainer, started or [], schedule, self.validation)
            multihost_utils.sync_global_devices("checkpoints saved")
            yield runs

    def _warn(self) -> None:
        train, rate = self.config.train, build_schedule(self.config)
        if self.validation is None:
            logger.warning("There are no validation classes, so the last checkpoint counts as the best.")
        if self.pretraining and self.config.pretrain.steps > train.steps:
            logger.warning(
                "train.steps ends pretraining at step %d: raise it to finish that stage.", train.steps
            )
        if callable(rate) and rate(train.steps // 2) < train.learning_rate / 50:
            logger.warning(
                "The learning rate is nearly zero for half of this run: raise train.halve_every or "
                "train.decay_steps, in a new workdir."
            )

    def _having(self, split: str) -> list[Dataset]:
        return [dataset for dataset in self.datasets if split in dataset.splits]

    def _record(self, seed: int) -> Record:
        config = self.config.to_dict()
        config["seed"], config["train"]["seeds"] = seed, 1
        return {
            "format": workdir.FORMAT,
            "config": config,
            "preprocessing": dataclasses.asdict(self.preprocessing),
            "data": sources.describe(self.datasets),
            "start": fingerprint(self.earlier.variables) if self.earlier else None,
        } | ({"network": self.network.to_json()} if self.network else {})

    def _describe(self, run: Run) -> None:
        run.workdir.write_json(workdir.RECORD, self._record(run.seed))
        run.workdir.write_seen(self._seen)

    def _test(self, run: Run, episodes: Episodes) -> Record:
        config = self.config
        variables, best_step = run.workdir.variables("best")
        scores = evaluate(
            self.learner, variables, episodes, config.eval.tasks, run.seed, self.trainer.parallel
        )
        if isinstance(self.preprocessing, Scaling):
            scaling, tasks = self.preprocessing, episodes.tasks(run.seed, 0, _PLOTTED_TASKS)
            run.workdir.write(
                workdir.FIT, lambda path: plot_fit(self.learner, variables, tasks, scaling, path)
            )
            sizes, figures = ["shots", "queries"], regression_figures(scores, scaling)
        else:
            accuracy, sizes = scores["accuracy"], ["ways", "shots", "queries"]
            figures = {"accuracy": 100 * accuracy.mean, "ci95": 100 * accuracy.ci95}
        result = {
            "method": config.method.name,
            **sources.describe(self.tested),
            "trained_on": sources.describe(self.datasets)["dataset"],
            **{key: "variable" if config.task.variable else config.task[key] for key in sizes},
            "label_noise": config.task.label_noise,
            "test_steps": self.learner.for_testing().steps,
            "tasks": config.eval.tasks,
            **figures,
            "transductive": self.learner.transductive,
            "train_steps": config.train.steps,
            "pretrain_steps": run.workdir.pretraining.latest.step() or 0,
            "best_step": best_step,
            "seed": run.seed,
            "versions": _versions(),
            "device": jax.devices()[0].device_kind,
        }
        run.workdir.write_json(workdir.RESULT, result)
        return result


def _open(
    names: list[str], trained: int, size: int | None, required: Preprocessing | None
) -> tuple[Preprocessing | Scaling, list[Dataset]]:
    """Opens datasets, with the `required` preprocessing or what the first `trained` of them call for."""
    if is_regression(names[0]):
        first = load_regression(names[0])
        return first.scaling, [first, *(sources.open_dataset(name, first.scaling) for name in names[1:])]
    preprocessing = (
        sources.resized(required, size) if required else sources.shared_preprocessing(names[:trained], size)
    )
    return preprocessing, [
        sources.open_dataset(name, preprocessing, name not in names[:trained]) for name in names
    ]


def _versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in ("jax", "flax", "optax", "numpy")}
    return {"fewshot-jax": fewshot_jax.__version__} | libraries
