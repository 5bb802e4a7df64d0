import dataclasses
import gc
import signal

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from fewshot_jax import methods
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.images.augment import Augmentation
from fewshot_jax.data.sampling import Fixed, Variable
from fewshot_jax.errors import UserError
from fewshot_jax.evaluation import evaluate
from fewshot_jax.learner import Wrapper
from fewshot_jax.nets import conv4
from fewshot_jax.runtime.parallel import Parallel
from fewshot_jax.training import Run, Schedule, Trainer, train
from fewshot_jax.workdir import Workdir
from tests.toys import KEY, assert_close, blobs, dense, flat

SHAPE = Fixed(3, 2, 2)
DATA = blobs((8,) * 30, splits=("train", "val"))
EPISODES, VALIDATION = (Episodes(DATA, split, SHAPE) for split in ("train", "val"))


def make_trainer(**changes):
    defaults = {
        "learner": methods.npmaml(dense(), "running"),
        "optimizer": optax.adam(0.01),
        "episodes": EPISODES,
    }
    return Trainer(**defaults | changes)


@pytest.fixture(scope="module")
def trainer():
    return make_trainer(augmentation=Augmentation(colour=True))


def advanced(trainer, steps, seeds=(0,)):
    states = trainer.stack([trainer.init(seed) for seed in seeds])
    *_, (states, _) = trainer.advance(states, seeds, 0, steps)
    return jax.device_get(states)


def run_to(trainer, path, steps, validation=VALIDATION):
    workdir = Workdir(path)
    with workdir.locked():
        train(trainer, [Run(0, workdir)], Schedule(steps, 10, 5, 20), validation)
    return workdir


@pytest.fixture
def compilations():
    names = []

    def listen(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield names
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.mark.parametrize(("batching", "devices"), [("loop", 1), ("vmap", 1), ("loop", 2), ("vmap", 2)])
def test_a_step_follows_the_mean_meta_gradient_however_tasks_are_batched(batching, devices):
    trainer = make_trainer(optimizer=optax.sgd(1), parallel=Parallel.create(batching, devices))
    before, tasks = trainer.init(0).variables, EPISODES.encoding.floats(EPISODES.tasks(0, 0, 4))
    gradient = jax.jit(jax.grad(lambda p, task: trainer.learner.loss(before | {"params": p}, task, KEY)[0]))
    each = [
        flat(gradient(before["params"], jax.tree.map(lambda leaf, i=i: leaf[i], tasks))) for i in range(4)
    ]
    assert_close(
        flat(before["params"]) - flat(advanced(trainer, 1).variables["params"]), np.mean(each, 0), 1e-4
    )


@pytest.mark.slow
def test_vmap_and_the_loop_agree_on_the_tuned_conv4():
    episodes = Episodes(blobs(side=16), "train", SHAPE)
    settings = {"learner": methods.npmaml(conv4(3)), "optimizer": optax.sgd(1), "episodes": episodes}
    loop, vmap = (make_trainer(**settings, parallel=Parallel.create(how)) for how in ("loop", "vmap"))
    start = flat(loop.init(0))
    assert_close(flat(advanced(vmap, 1)) - start, flat(advanced(loop, 1)) - start, 1e-3)


@pytest.mark.parametrize(("tasks", "devices"), [(1, 1), (3, 1), (4, 2), (6, 2)])
def test_training_uses_the_most_devices_that_share_the_batch_evenly(tasks, devices):
    on_two = Parallel(jax.sharding.Mesh(np.array(jax.devices("cpu")), ("tasks",)), vmap=False)
    assert make_trainer(tasks_per_batch=tasks, parallel=on_two).parallel.devices == devices


def test_seeds_trained_together_equal_seeds_trained_alone(trainer):
    together = advanced(trainer, 5, seeds=(3, 4))
    first, second = (jax.tree.map(lambda leaf, i=i: leaf[i], together.variables) for i in range(2))
    assert_close(first, advanced(trainer, 5, seeds=(3,)).variables, 1e-5)
    assert_close(second, advanced(trainer, 5, seeds=(4,)).variables, 1e-5)
    assert not np.allclose(flat(first), flat(second), atol=0.01)


def test_a_restart_continues_bit_for_bit(trainer, tmp_path):
    whole = run_to(trainer, tmp_path / "whole", 20)
    interrupted = run_to(trainer, tmp_path / "interrupted", 10)
    with (interrupted.path / "metrics.jsonl").open("a") as file:  # What a kill between checkpoints leaves.
        file.write('{"step": 15, "loss": 9}\n{"step": 2')
    run_to(trainer, interrupted.path, 20)
    run_to(trainer, tmp_path / "odd", 7)
    odd = run_to(trainer, tmp_path / "odd", 20)

    assert whole.latest.load()["optimizer"]["0"]["count"] == 20
    for resumed in (interrupted, odd):
        np.testing.assert_array_equal(flat(resumed.latest.load()), flat(whole.latest.load()))
    assert interrupted.metrics() == whole.metrics()
    assert [row["step"] for row in whole.metrics()] == [5, 10, 15, 20]
    assert (whole.path / "learning_curve.png").read_bytes().startswith(b"\x89PNG")


def test_the_best_checkpoint_has_the_highest_validation_accuracy_and_reproduces_it(tmp_path):
    uphill_after_20 = optax.adam(lambda step: jnp.where(step < 20, 0.02, -0.1))
    trainer = make_trainer(optimizer=uphill_after_20)
    workdir = run_to(trainer, tmp_path, 40)
    accuracies = {row["step"]: row["val_accuracy"] for row in workdir.metrics() if "val_accuracy" in row}
    variables, step = workdir.variables("best")
    assert step == max(accuracies, key=accuracies.get) < 40
    assert evaluate(trainer.learner, variables, VALIDATION, 20)["accuracy"].mean == accuracies[step]


def test_training_learns_without_validation_classes(trainer, tmp_path):
    workdir = run_to(trainer, tmp_path, 100, validation=None)
    assert workdir.variables("best")[1] == 100
    assert workdir.metrics()[-1]["loss"] < 0.9 * workdir.metrics()[0]["loss"]


def test_a_non_finite_loss_stops_the_run_and_keeps_the_last_good_checkpoint(tmp_path):
    trainer = make_trainer(optimizer=optax.sgd(lambda step: jnp.where(step == 12, jnp.nan, 0.01)))
    with pytest.raises(UserError, match="not finite at step 13, and the checkpoint of step 10 is kept"):
        run_to(trainer, tmp_path, 30)
    variables, step = Workdir(tmp_path).variables("latest")
    assert step == 10
    assert np.isfinite(flat(variables)).all()


def test_memory_and_compilations_stay_flat(trainer, compilations):
    states, sizes = trainer.stack([trainer.init(0)]), []
    for start in range(0, 150, 30):
        *_, (states, _) = trainer.advance(states, [0], start, start + 30)
        gc.collect()
        sizes.append((sum(array.nbytes for array in jax.live_arrays()), len(compilations)))
    assert set(sizes[1:]) == {sizes[1]}


def test_variable_episodes_from_two_sources_compile_at_most_three_shapes(compilations):
    sources = [blobs((3, 9, 40, 20, 7, 12, 30), seed=seed) for seed in (1, 2)]
    episodes = Episodes(sources, "train", Variable(2, 7, 40, 4))
    state = advanced(make_trainer(episodes=episodes, tasks_per_batch=2), 100)
    assert np.isfinite(flat(state)).all()
    assert 2 <= compilations.count("jit(update)") <= 3


def test_an_empty_checkpoint_does_not_pass_for_a_finished_run(trainer, tmp_path):
    (tmp_path / "checkpoints/latest/10").mkdir(parents=True)
    with pytest.raises(UserError, match="latest/10 cannot be read"):
        run_to(trainer, tmp_path, 10)


def test_a_damaged_checkpoint_gives_way_to_the_one_before_and_is_kept(trainer, tmp_path, log):
    whole, damaged = (run_to(trainer, tmp_path / name, 20) for name in ("whole", "damaged"))
    largest = max((damaged.latest.folder / "20").rglob("d/*"), key=lambda path: path.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:100])
    run_to(trainer, damaged.path, 20)
    assert "step 20 cannot be read" in log()
    assert list(damaged.path.glob("checkpoints/damaged-*/20"))
    np.testing.assert_array_equal(flat(damaged.latest.load()), flat(whole.latest.load()))
    assert damaged.metrics() == whole.metrics()


@pytest.mark.parametrize(
    ("number", "handler"), [(signal.SIGINT, signal.default_int_handler), (signal.SIGTERM, lambda *_: None)]
)
def test_a_signal_saves_between_checkpoints_and_the_restart_is_exact(
    trainer, tmp_path, monkeypatch, number, handler
):
    whole, take, calls = run_to(trainer, tmp_path / "whole", 20), EPISODES.take, []

    def take_and_interrupt(rows):
        calls.append(rows)
        if len(calls) == 1:
            signal.raise_signal(number)
        return take(rows)

    monkeypatch.setattr(EPISODES, "take", take_and_interrupt)
    previous = signal.signal(number, handler)
    with pytest.raises(KeyboardInterrupt):
        run_to(trainer, tmp_path / "stopped", 20)
    assert signal.signal(number, previous) is handler
    assert Workdir(tmp_path / "stopped").latest.step() == 5
    resumed = run_to(trainer, tmp_path / "stopped", 20)
    np.testing.assert_array_equal(flat(resumed.latest.load()), flat(whole.latest.load()))
    assert resumed.metrics() == whole.metrics()


def test_the_latest_checkpoint_has_what_validation_chose(tmp_path):
    @dataclasses.dataclass(frozen=True)
    class Choosing(Wrapper):
        def init(self, key, task):
            return super().init(key, task) | {"choices": np.float32(0)}

        def choose(self, variables, fitness):
            return variables | {"choices": np.array(variables["choices"] + 1)}

    episodes, workdir = Episodes(blobs(), "train", Fixed(2, 1, 1)), Workdir(tmp_path)
    trainer = Trainer(Choosing(methods.protonet(dense())), optax.sgd(0.1), episodes)
    train(trainer, [Run(0, workdir)], Schedule(2, checkpoint_every=1, validation_tasks=2), episodes)
    assert workdir.variables("latest")[0]["choices"] == 2
