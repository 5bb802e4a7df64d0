import dataclasses

import jax
import numpy as np
import pytest
import scipy.stats

from fewshot_jax import heads, methods
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.sampling import Fixed, Variable
from fewshot_jax.evaluation import Estimate, evaluate, evaluate_all
from fewshot_jax.evaluation import evaluator as evaluation
from fewshot_jax.heads import logistic, svm
from fewshot_jax.nets import conv4
from fewshot_jax.runtime.parallel import Parallel
from tests.toys import KEY, blobs, dense, random_task, random_variables

DATA = blobs((5, 9, 30, 12, 7, 20, 8, 6))


def one_by_one(learner, variables, episodes, count):
    tasks, solve = episodes.encoding.floats(episodes.tasks(0, 0, count)), jax.jit(learner.solve)
    return [
        solve(variables, jax.tree.map(lambda leaf, i=i: leaf[i], tasks), KEY)["loss"] for i in range(count)
    ]


@pytest.mark.parametrize(
    ("shape", "norm", "batching"),
    [
        (Fixed(3, 2, 2), "support", "loop"),
        (Fixed(3, 2, 2), "running", "vmap"),
        (Variable(2, 6, 40, 3), "running", "loop"),
    ],
)
def test_a_batched_sweep_equals_each_cell_and_task_alone(shape, norm, batching):
    trained, episodes = methods.npmaml4(dense(), norm), Episodes(DATA, "test", shape)
    learners = [trained.for_testing(steps=1), trained.for_testing("nil"), trained.for_testing(steps=2)]
    checkpoints = [random_variables(trained, random_task(), seed) for seed in (0, 1)]
    scores = evaluate_all(learners, checkpoints, episodes, 53, parallel=Parallel.create(batching))
    for variables, per_learner in zip(checkpoints, scores, strict=True):
        for learner, score in zip(learners, per_learner, strict=True):
            np.testing.assert_allclose(
                score["loss"].per_task, one_by_one(learner, variables, episodes, 53), rtol=1e-3
            )


def test_a_frozen_embedding_reads_each_image_once(monkeypatch):
    episodes, learner, reads = (
        Episodes(DATA, "test", Fixed(3, 2, 2)),
        methods.protonet(dense(), "running"),
        [],
    )
    take = episodes.take
    monkeypatch.setattr(episodes, "take", lambda rows: reads.append(rows.size) or take(rows))
    checkpoints, embedded = [random_variables(learner, random_task())], {}
    for tasks in (2, 1000):
        [[shared]] = evaluate_all([learner], checkpoints, episodes, tasks, embedded=embedded)
    assert sum(reads) < 500  # Two padded batches, against 12,000 images for the episodes one by one.
    reads.clear()
    evaluate_all([learner], checkpoints, episodes, 1000, seed=1, embedded=embedded)
    assert not reads
    np.testing.assert_allclose(
        shared["loss"].per_task[:9], one_by_one(learner, *checkpoints, episodes, 9), rtol=1e-3
    )


def test_unadapted_maml_scores_chance():
    learner = methods.maml(dense(), test_steps=0)
    variables = random_variables(learner, random_task())
    accuracy = evaluate(learner, variables, Episodes(DATA, "test", Fixed(3, 2, 2)), 2000)["accuracy"]
    assert abs(accuracy.mean - 1 / 3) < 1.5 * accuracy.ci95 < 0.02


def test_intervals_match_scipy():
    a, b = np.random.default_rng(0).random((2, 2000))
    low, high = scipy.stats.ttest_rel(a, b).confidence_interval()
    difference = Estimate(a) - Estimate(b)
    np.testing.assert_allclose(
        [difference.mean, difference.ci95], [(low + high) / 2, (high - low) / 2], rtol=1e-3
    )


def test_memory_does_not_grow_with_the_test_steps():
    task, trained = random_task(shape=(16, 16, 1)), methods.maml(conv4(4))
    variables = random_variables(trained, task)
    few, many = (
        jax.jit(trained.for_testing(steps=steps).solve)
        .lower(variables, task, KEY)
        .compile()
        .memory_analysis()
        for steps in (3, 50)
    )
    assert many.temp_size_in_bytes < 1.1 * few.temp_size_in_bytes


def test_cells_of_one_sweep_share_their_common_passes(optimised):
    trained, parallel = methods.boil4(conv4(4)), Parallel.create(devices=1)
    episodes = Episodes(blobs(side=64), "test", Fixed(3, 1, 3))
    batch = parallel.share_out(episodes.draw(0, 0, 1), (np.zeros(1, np.uint32),) * 2, episodes.take)
    stacked = jax.tree.map(lambda leaf: leaf[None], random_variables(trained, random_task(shape=(64, 64, 1))))

    def flops(*learners):
        return (
            evaluation._solve.lower(
                learners, parallel, False, episodes.encoding, (stacked, np.zeros(1)), batch
            )
            .compile()
            .cost_analysis()["flops"]
        )

    cells = [trained.for_testing(steps=0), trained.for_testing("nil"), trained.for_testing("prototype")]
    assert flops(*cells) < 1.2 * flops(cells[0])


def test_diverged_outputs_count_as_wrong(log):
    learner = methods.maml(dense(), rate=float("nan"), steps=1)
    scores = evaluate(
        learner, random_variables(learner, random_task()), Episodes(DATA, "test", Fixed(3, 2, 2)), 4
    )
    assert scores["accuracy"].mean == 0
    assert "not finite in up to 4 of 4 tasks" in log()


@dataclasses.dataclass(frozen=True)
class CentresQueries(heads.Prototypes):
    def apply(self, fitted, features):
        return super().apply(fitted, features - features.mean(axis=0))


@pytest.mark.parametrize("shape", [Fixed(3, 1, 3), Variable(2, 4, 8, 3)])
def test_transduction_is_measured_and_the_probes_change_no_score(shape):
    learners = [
        methods.Composed(dense(), head) for head in (heads.Prototypes(), CentresQueries(), heads.SVM())
    ]
    episodes = Episodes(blobs(), "test", shape)
    variables = random_variables(learners[0], episodes.encoding.floats(episodes.blank()))
    [probed], [plain] = (
        evaluate_all(learners, [variables], episodes, 6, report=probe) for probe in (True, False)
    )
    assert [scores["transductive"].mean for scores in probed] == [0, 1, 0]
    np.testing.assert_allclose(probed[1]["loss"].per_task, plain[1]["loss"].per_task, rtol=1e-5)


@pytest.mark.parametrize(("head", "module"), [(heads.SVM(c=7.0), svm), (heads.Logistic(c=7.0), logistic)])
def test_a_solver_that_stops_short_is_reported(head, module, log, monkeypatch):
    episodes = Episodes(blobs(), "test", Fixed(3, 4, 1))
    variables = random_variables(
        learner := methods.Composed(dense(), head), episodes.encoding.floats(episodes.blank())
    )
    evaluate(learner, variables, episodes, 4)
    assert "converge" not in log()
    monkeypatch.setattr(module, "_MOST_ITERATIONS", 1)
    evaluate(dataclasses.replace(learner, head=dataclasses.replace(head, c=8.0)), variables, episodes, 4)
    assert "did not converge in up to 4 of 4 tasks" in log()
