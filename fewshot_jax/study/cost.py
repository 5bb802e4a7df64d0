"""A rough estimate of the time that a study still needs."""

from collections.abc import Sequence

from fewshot_jax import inner
from fewshot_jax.config.build import build_learner
from fewshot_jax.experiment import Experiment
from fewshot_jax.methods import Composed
from fewshot_jax.study.store import Store
from fewshot_jax.study.timing import step_seconds
from fewshot_jax.study.trial import Trial

# In passes of one image through the network.
_GRADIENT, _SECOND_ORDER = 3, 9
_LATE_SHARE = 0.1  # of a pass, when the first component is frozen
# Compiling, on a CPU.
_TRAINING_SECONDS, _TEST_SECONDS = 20, 2


def estimate_seconds(store: Store, trials: Sequence[Trial]) -> float:
    """Times a few steps of the first unfinished trial, and scales that by a count of passes."""
    if not (trials := [trial for trial in trials if store.missing(trial)]):
        return 0
    passes = compiling = 0.0
    for trial in trials:
        learner, cells = build_learner(trial.config), store.missing(trial)
        steps = max(0, trial.config.train.steps - (store.workdir(trial).latest.step() or 0))
        passes += steps * _step_passes(trial)
        for cell in cells:
            inner_passes = _GRADIENT * cell.steps * _adapting_share(learner)
            passes += cell.tasks * cell.ways * (cell.queries + cell.shots * (1 + inner_passes))
        compiling += _TRAINING_SECONDS * bool(steps) + _TEST_SECONDS * len({cell.episodes for cell in cells})
    seconds = step_seconds(Experiment(trials[0].config).trainer, trials[0].config.train.steps)
    return compiling + passes * seconds / _step_passes(trials[0])


def _adapting_share(learner: Composed) -> float:
    return _LATE_SHARE if learner.adapts and set(learner.adapts) <= {"penult", "head"} else 1


def _step_passes(trial: Trial) -> float:
    """Those of one training step, with its share of validation."""
    config, learner = trial.config, build_learner(trial.config)
    task, per_step = (
        config.task,
        _GRADIENT if learner.inner.meta_gradient == inner.first_order else _SECOND_ORDER,
    )
    support = task.shots * max(_GRADIENT, learner.steps * per_step * _adapting_share(learner))
    validation = config.eval.validation_tasks * (task.shots + task.queries) / config.train.checkpoint_every
    return task.ways * (config.train.tasks_per_batch * (support + _GRADIENT * task.queries) + validation)
