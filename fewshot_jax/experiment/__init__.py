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
from fewshot_jax import workdir
from fewshot_jax.analysis.fit import plot_fit
from fewshot_jax.config.base import check_ranges, completed
from fewshot_jax.config.build import is_pretrained
from fewshot_jax.config.fitting import SCHEDULE, fitted, fitted_defaults
from fewshot_jax.config.history import flat, plain
from fewshot_jax.config.idle import idle_choices, refuse_idle
from fewshot_jax.config.plan import Plan
from fewshot_jax.config.signature import SIGNATURE, signature
from fewshot_jax.data import Dataset, Format, sources
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.leaks import Seen, unseen
from fewshot_jax.data.loading import open_dataset
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation import evaluate_all
from fewshot_jax.experiment.identity import UNFITTED, Record, default_path, fingerprint, require_own
from fewshot_jax.model import Model
from fewshot_jax.nets import hub
from fewshot_jax.runtime.user_code import names_code
from fewshot_jax.sweep import Result, Test
from fewshot_jax.training import Run, Trainer, pretrain, train
from fewshot_jax.training.stages import set_aside_shortened
from fewshot_jax.workdir import Workdir
from fewshot_jax.workdir.formats import FORMAT, format_record, read_format

logger = logging.getLogger(__name__)

# The columns of a row that `result.json` has under other names, or not at all.
_RENAMED = {"test_ways": "ways", "test_shots": "shots", "checkpoint_step": "best_step"}
_LEFT_OUT = ("train_shots", "split", "episode_seed", "workdir", "calibrated")


class Experiment:
    """Everything that a config describes. Building it checks the config and the data, and writes no run."""

    def __init__(self, config: ConfigDict) -> None:
        check_ranges(completed(config.to_dict()))
        self._unfitted = {key: config[key] for key in fitted_defaults(config)}
        self.config = fitted(config)
        self.config.data.update(
            {key: ",".join(sources.parse_names(self.config.data[key])) for key in ("name", "test")}
        )
        self.plan = plan = Plan.of(self.config)
        refuse_idle(idle_choices(config))
        self.learner = plan.learner
        self.network = hub.describe(plan.backbone) if is_pretrained(plan.backbone) else None
        self._start = Workdir.named(plan.start) if plan.start else None
        self._earlier = self._start.variables()[0] if self._start else None
        self._open_data(plan.format)
        if self._start and self._earlier:
            self.trainer.require_fit(self._earlier)
            self._require_teacher(self._start)

    @property
    def trainer(self) -> Trainer:
        """The last stage's."""
        return self.trainers[-1]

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

    def summary(self, result: Record) -> str:
        """One of the results of `run`, in one line."""
        shape = "".join(f"{result[key]}-{key[:-1]} " for key in ("ways", "shots") if key in result)
        return (
            f"{result['method']} on {result['dataset']}, {shape.strip()}, seed {result['seed']}: "
            f"{self.format.target.summary(result)} over {result['tasks']} test tasks "
            f"({'' if result['transductive'] else 'not '}transductive)"
        )

    def _open_data(self, wanted: Format) -> None:
        plan, self.format = self.plan, wanted
        names, test_names = sources.parse_names(plan.names), sources.parse_names(plan.test_names)
        self.datasets = [open_dataset(name, wanted) for name in names]
        self._seen = Seen.joined([Seen.of(self.datasets), self._start.seen() if self._start else Seen()])
        tested = [open_dataset(name, wanted, name not in names) for name in test_names] or self._having(
            "test"
        )
        self.tested = [unseen(dataset, "test", self._seen) for dataset in tested]
        validated = [unseen(dataset, "val", self._seen) for dataset in self._having("val")]
        self.trainers = [stage.trainer(self.datasets) for stage in plan.stages]
        self.validation = Episodes(validated, "val", plan.shape) if validated else None
        self.test = Episodes(self.tested, "test", plan.shape) if self.tested else None

    def _require_teacher(self, start: Workdir) -> None:
        taught, wanted = (
            [(each["dataset"], each["train"]) for each in seen.classes[: len(self.datasets)]]
            for seen in (start.seen(), Seen.of(self.datasets))
        )
        ours, theirs = self.config.classes, completed(start.record()["config"]).classes
        if ours.distil and (taught != wanted or theirs.cosine != ours.cosine):
            raise UserError(
                f"{self.plan.start} cannot teach this run: it has other classes or another classes.cosine."
            )

    def _go_on_from(self, record: Record) -> None:
        """A run goes on with the format and the fitted defaults that it began with."""
        stored = completed(record["config"])
        starts_again = self.plan.pretraining and stored.train.steps < stored.pretrain.steps
        for key in self._unfitted:
            if not (starts_again and key in SCHEDULE):
                self.config.update_from_flattened_dict({key: stored[key]})
                self._unfitted[key] = record.get(UNFITTED, {}).get(key, stored[key])
        plan, recorded = Plan.of(self.config), read_format(record)
        if (kept := plan.training.optimizer.rate) != self.plan.training.optimizer.rate:
            logger.warning(
                "This run keeps the learning-rate schedule that it began with (%s over %d steps). "
                "For one that fits its new length, choose another workdir.",
                kept.decay,
                kept.steps,
            )
        if (plan, recorded) != (self.plan, self.format):
            self.plan, self.learner = plan, plan.learner
            self._open_data(recorded)

    @contextlib.contextmanager
    def _trained(self, path: str | os.PathLike[str] | None, deadline: float) -> Iterator[list[Run]]:
        config = self.config
        root = Workdir(path or default_path(self._record(config.seed), config.train.seeds))
        self.workdir, earlier = root, self._earlier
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
            if self.plan.pretraining:
                set_aside_shortened(runs, self.plan.pretraining.schedule.steps)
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
            "format": FORMAT,
            "config": config,
            UNFITTED: self._unfitted,
            SIGNATURE: signature(self.config) if names_code(self.config.method.name) else None,
            **format_record(self.format),
            "data": sources.describe(self.datasets),
            "start": fingerprint(self._earlier) if self._earlier else None,
        } | ({"network": self.network.to_json()} if self.network else {})

    def _describe(self, run: Run) -> None:
        run.workdir.write_json(workdir.RECORD, self._record(run.seed))
        run.workdir.write_seen(self._seen)

    def _test(self, run: Run, episodes: Episodes) -> Record:
        config, tester, tasks = (
            plain(flat(self.config) | {"seed": run.seed}),
            self.learner.for_testing(),
            self.plan.test_tasks,
        )
        variables, step = run.workdir.variables("best")
        model = Model(
            run.workdir.path, config, *self.format, self.learner, variables, step, self._seen, self.network
        )
        [[scores]] = evaluate_all(
            [tester], [variables], episodes, tasks, run.seed, self.trainer.parallel, report=True
        )
        if figure := plot_fit(tester, variables, episodes, run.seed):
            run.workdir.write(workdir.FIT, lambda path: figure.savefig(path, format="png", dpi=110))
        test = Test(
            model, tester, self.plan.test_names, episodes.encoding, "test", episodes.shape, tasks, run.seed
        )
        row = Result(test, episodes, scores).row(rounded=False)
        result = {
            _RENAMED.get(key, key): value
            for key, value in row.items()
            if key not in _LEFT_OUT and value != ""
        } | {
            "trained_on": sources.describe(self.datasets)["dataset"],
            "train_steps": config.train.steps,
            "pretrain_steps": run.workdir.pretraining.latest.step() or 0,
            "versions": _versions(),
            "device": jax.devices()[0].device_kind,
        }
        run.workdir.write_json(workdir.RESULT, result)
        return result


def _versions() -> dict[str, str]:
    libraries = {name: importlib.metadata.version(name) for name in ("jax", "flax", "optax", "numpy")}
    return {"fewshot-jax": fewshot_jax.__version__} | libraries
