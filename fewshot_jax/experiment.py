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
from fewshot_jax.config.base import check_ranges, completed
from fewshot_jax.config.build import is_pretrained
from fewshot_jax.config.fitting import SCHEDULE, fitted, fitted_defaults
from fewshot_jax.config.plan import Plan, idle_choices, refuse_idle
from fewshot_jax.data import Dataset, Preprocessing
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.regression import Scaling, is_regression, load_regression
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation import evaluate_all, regression_figures
from fewshot_jax.identity import UNFITTED, Record, default_path, fingerprint, require_own
from fewshot_jax.leaks import Seen, backbone_saw_classes, unseen
from fewshot_jax.model import Model
from fewshot_jax.nets import hub
from fewshot_jax.training import Run, Trainer, pretrain, train
from fewshot_jax.workdir import Workdir

logger = logging.getLogger(__name__)

_PLOTTED_TASKS = 3


class Experiment:
    """Everything that a config describes. Building it checks the config and the data, and writes no run."""

    def __init__(self, config: ConfigDict) -> None:
        self._unfitted = {key: config[key] for key in fitted_defaults(config)}
        self.config = fitted(config)
        check_ranges(self.config)
        self.config.data.update(
            {key: ",".join(sources.parse_names(config.data[key])) for key in ("name", "test")}
        )
        if not self.config.data.name:
            raise UserError("data.name is empty: give a dataset's name or a path.")
        self.plan = plan = Plan.of(self.config)
        refuse_idle(idle_choices(config))
        self.learner = plan.learner
        self.network = hub.describe(plan.backbone) if is_pretrained(plan.backbone) else None
        self.earlier = Model.load(plan.start, backbone=plan.backbone) if plan.start else None
        self._open_data(self.network.uncropped if self.network else None)
        if self.earlier:
            self._require_fit(self.earlier)

    def _open_data(self, required: Preprocessing | None) -> None:
        """Opens the data, with the `required` preprocessing or its own."""
        plan = self.plan
        names, test_names = sources.parse_names(plan.names), sources.parse_names(plan.test_names)
        self.preprocessing, opened = _open([*names, *test_names], len(names), plan.image_size, required)
        self.datasets = opened[: len(names)]
        self._seen = Seen.joined([Seen.of(self.datasets), self.earlier.seen if self.earlier else Seen()])
        self.tested = [
            unseen(each, "test", self._seen) for each in opened[len(names) :] or self._having("test")
        ]
        validated = [unseen(dataset, "val", self._seen) for dataset in self._having("val")]
        self.trainers = [stage.trainer(self.datasets) for stage in plan.stages]
        self.validation = Episodes(validated, "val", plan.shape) if validated else None
        self.test = Episodes(self.tested, "test", plan.shape) if self.tested else None

    @property
    def trainer(self) -> Trainer:
        """The last stage's."""
        return self.trainers[-1]

    def _require_fit(self, earlier: Model) -> None:
        self.trainer.require_fit(earlier.variables)
        taught, wanted = (
            [(each["dataset"], each["train"]) for each in seen.classes[: len(self.datasets)]]
            for seen in (earlier.seen, Seen.of(self.datasets))
        )
        classes = self.config.classes
        if classes.distil and (taught != wanted or earlier.config.classes.cosine != classes.cosine):
            raise UserError(
                f"{self.plan.start} cannot teach this run: it has other classes or another classes.cosine."
            )

    def _go_on_from(self, record: Record) -> None:
        """A run goes on with the preprocessing and the fitted defaults that it began with."""
        stored = completed(record["config"])
        starts_again = self.plan.pretraining and stored.train.steps < stored.pretrain.steps
        for key in self._unfitted:
            if not (starts_again and key in SCHEDULE):
                self.config[key], self._unfitted[key] = (
                    stored[key],
                    record.get(UNFITTED, {}).get(key, stored[key]),
                )
        plan, required = Plan.of(self.config), None
        if isinstance(self.preprocessing, Preprocessing):
            required = Preprocessing.from_record(record["preprocessing"])
        if plan != self.plan or required not in (None, self.preprocessing):
            self.plan = plan
            self._open_data(required)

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
        for run in [run for run in runs if not run.workdir.is_unused()][:1]:
            self._go_on_from(run.workdir.record())

        with contextlib.ExitStack() as locks:
            for run in runs:
                locks.enter_context(run.workdir.locked())
            multihost_utils.sync_global_devices("workdirs checked")
            for run in runs:
                self._describe(run)
            logger.info("Workdir: %s", root.path)
            self._warn()
            schedules = [dataclasses.replace(each.schedule, deadline=deadline) for each in self.plan.stages]
            started: list[Run] | None = runs
            if self.plan.pretraining:
                started = pretrain(self.trainers[0], runs, schedules[0], self.validation)
            train(self.trainer, started or [], schedules[-1], self.validation)
            multihost_utils.sync_global_devices("checkpoints saved")
            yield runs

    def _warn(self) -> None:
        train, rate = self.config.train, self.plan.training.optimizer.rate.build()
        if self.validation is None:
            logger.warning("There are no validation classes, so the last checkpoint counts as the best.")
        if self.plan.pretraining and self.config.pretrain.steps > train.steps:
            logger.warning(
                "train.steps ends pretraining at step %d: raise it to finish that stage.", train.steps
            )
        if callable(rate) and rate(train.steps // 2) < train.learning_rate / 50:
            logger.warning(
                "The learning rate is nearly zero for half of this run: start it in a new workdir, and leave "
                "train.halve_every and train.decay_steps to follow its length."
            )

    def _having(self, split: str) -> list[Dataset]:
        return [dataset for dataset in self.datasets if split in dataset.splits]

    def _record(self, seed: int) -> Record:
        config = self.config.to_dict()
        config["seed"], config["train"]["seeds"] = seed, 1
        return {
            "format": workdir.FORMAT,
            "config": config,
            UNFITTED: self._unfitted,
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
        [[scores]] = evaluate_all(
            [self.learner.for_testing()],
            [variables],
            episodes,
            config.eval.tasks,
            run.seed,
            self.trainer.parallel,
            probe=True,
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
            "transductive": bool(scores["transductive"].mean),
            "backbone_saw_classes": max(
                backbone_saw_classes(self.plan.backbone if self.network else None, each.name)
                for each in self.tested
            ),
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
