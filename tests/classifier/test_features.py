"""What the classifier offers on any embedding, tried on feature matrices."""

import numpy as np
import pytest
from scipy.stats import chi2
from sklearn.datasets import load_digits
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import MinMaxScaler

from fewshot_jax import FewShotClassifier
from fewshot_jax.classifier import choice, novelty
from tests.data.samples import refused

pytestmark = pytest.mark.xdist_group("features")

CENTRES = 3 * np.random.default_rng(0).normal(size=(8, 12))


def blobs(count, ways=3, seed=0):
    targets = np.arange(count) % ways
    return CENTRES[targets] + np.random.default_rng(seed).normal(size=(count, 12)), targets


@pytest.fixture(scope="module")
def fitted():
    return FewShotClassifier().fit(*blobs(30))


def test_a_matrix_needs_no_network_and_its_rows_are_its_features(fitted):
    queries, targets = blobs(60, seed=1)
    assert fitted.score(queries.tolist(), targets) == 1
    np.testing.assert_array_equal(fitted.transform(queries), np.float32(queries))


def test_the_top_classes_come_in_order(fitted):
    probabilities = fitted.predict_proba(queries := blobs(8, ways=8)[0])
    labels, chances = fitted.top_k(queries, 2)
    np.testing.assert_array_equal(chances, np.sort(probabilities)[:, :0:-1])
    np.testing.assert_array_equal(np.take_along_axis(probabilities, labels, axis=1), chances)
    assert fitted.top_k(queries, 99)[0].shape == (8, 3)


def test_the_nearest_examples_are_scikit_learns(fitted):
    (examples, labels), queries = blobs(30), blobs(9, seed=1)[0]
    scale = MinMaxScaler().fit(examples).transform
    apart, rows = NearestNeighbors(n_neighbors=4).fit(scale(examples)).kneighbors(scale(queries))
    found = fitted.nearest(queries, 4)
    assert [[each.row for each in near] for near in found] == rows.tolist()
    assert [[each.label for each in near] for near in found] == labels[rows].tolist()
    np.testing.assert_allclose([[each.distance for each in near] for near in found], apart**2 / 2, atol=1e-5)
    assert len(fitted.nearest(queries[:1], 99)[0]) == 30


def test_outsiders_are_rejected_and_about_one_in_twenty_others():
    classifier = FewShotClassifier(unknown=True).fit(*blobs(30))
    queries, targets = blobs(800, ways=4, seed=1)
    assert roc_auc_score(targets == 3, classifier.novelty(queries)) > 0.999
    rejected = classifier.predict(queries) == -1
    assert rejected[targets == 3].all()
    assert 0.01 < rejected[targets < 3].mean() < 0.12
    assert classifier.predict(100 * queries[:1]).tolist() == [-1]


@pytest.mark.parametrize("count", [10, 200])
def test_a_threshold_passes_its_share_of_new_scores(count):
    random = np.random.default_rng(0)
    limits = np.array([novelty.threshold(random.chisquare(8, count)) for _ in range(300)])
    assert 0.03 < chi2(8).sf(limits).mean() < 0.07


def test_a_saved_classifier_takes_new_classes_as_if_it_had_had_them_all_along(fitted, tmp_path):
    (old, labels), (new, more) = blobs(30), blobs(8, ways=4, seed=2)
    fitted.save(tmp_path / "saved")
    grown = FewShotClassifier.load(tmp_path / "saved").partial_fit(new, more)
    whole = FewShotClassifier().fit(np.vstack([old, new]), [*labels, *more])
    queries = blobs(20, ways=5, seed=1)[0]
    np.testing.assert_array_equal(grown.predict_proba(queries), whole.predict_proba(queries))
    assert grown.nearest(queries) == whole.nearest(queries)
    assert (grown.classes_.tolist(), grown.novelty_threshold_) == ([0, 1, 2, 3], whole.novelty_threshold_)


def test_an_example_that_comes_again_takes_its_new_label(fitted):
    inputs, labels = blobs(30)
    classifier = FewShotClassifier().partial_fit(inputs, [2, *labels[1:]])
    assert [each.row for each in classifier.suspects_] == [0]
    classifier.partial_fit(inputs[:1], [0])
    np.testing.assert_array_equal(classifier.predict_proba(inputs), fitted.predict_proba(inputs))
    with refused("mix text and numbers"):
        classifier.partial_fit(inputs[:1], ["zero"])
    assert (classifier.n_examples_, classifier.suspects_) == (30, [])


def test_several_labels_come_as_sets_or_as_a_matrix(tmp_path):
    random = np.random.default_rng(0)
    marks = random.random((240, 3)) < 0.35
    inputs, names = marks @ CENTRES[:3] + CENTRES[3] + random.normal(size=(240, 12)), np.array(list("abc"))
    by_matrix = FewShotClassifier().fit(inputs[:40], marks[:40].astype(int))
    assert f1_score(marks[40:], by_matrix.predict(inputs[40:]), average="macro") > 0.95
    FewShotClassifier().fit(inputs[:40], [set(names[row]) for row in marks[:40]]).save(tmp_path / "saved")
    by_sets = FewShotClassifier.load(tmp_path / "saved")
    np.testing.assert_array_equal(by_sets.predict_proba(inputs), by_matrix.predict_proba(inputs))
    share = (by_sets.predict(inputs[40:]) == marks[40:]).all(axis=1).mean()
    assert by_sets.score(inputs[40:], [names[row].tolist() for row in marks[40:]]) == share


def test_the_questions_differ_and_include_a_class_that_has_no_example(fitted):
    pool, targets = blobs(200, ways=5, seed=1)
    pool = np.vstack([pool, pool, blobs(30)[0]])
    assert sorted(targets[fitted.ask(pool, 2)]) == [3, 4]
    assert sorted(fitted.ask(pool, 1000)) == list(range(200))


def test_asking_beats_labelling_at_random():
    (inputs, labels), leads = load_digits(return_X_y=True), []
    for seed in range(4):
        order = np.random.default_rng(seed).permutation(len(inputs))
        first = order[np.unique(labels[order], return_index=True)[1]]
        pool, test = np.split(order[~np.isin(order, first)][:900], [400])
        asked = pool[FewShotClassifier().fit(inputs[first], labels[first]).ask(inputs[pool], 20)]
        ours, random = (
            FewShotClassifier()
            .fit(inputs[[*first, *more]], labels[[*first, *more]])
            .score(inputs[test], labels[test])
            for more in (asked, pool[:20])
        )
        leads.append(ours - random)
    assert np.mean(leads) > 0.02


def test_the_estimate_is_not_optimistic_though_the_examples_choose_the_head():
    random = np.random.default_rng(0)
    hits = [
        FewShotClassifier().fit(random.normal(size=(30, 12)), blobs(30)[1]).held_out_hits_ for _ in range(30)
    ]
    assert np.mean(hits) < 1 / 3 + 0.03


@pytest.mark.slow
def test_it_takes_twenty_thousand_examples_of_a_thousand_classes(optimised):
    random, targets = np.random.default_rng(0), np.arange(22_000) % 1000
    inputs = random.normal(size=(1000, 384))[targets] + 2 * random.normal(size=(22_000, 384))
    classifier = FewShotClassifier().fit(inputs[:20_000], targets[:20_000])
    assert classifier.score(inputs[20_000:], targets[20_000:]) > 0.98


@pytest.mark.parametrize(
    ("options", "labels", "message"),
    [
        ({}, [[1, 0, 0], [0, 1, 0], [1, 1, 0]], "Column 2 of the labels marks no example"),
        ({}, np.array([[1, 0], [0, 2], [1, 1]]), "other values than 0 and 1"),
        ({}, [{"a"}, {"a", "b"}, {"a"}], "Every example is 'a'"),
        ({}, [set(), set(), set()], "No example has a label"),
        ({"classes": ["a", "b"]}, ["a", "b", "b"], "Rows cannot be labelled by name"),
        ({"classes": "ab"}, ["a", "b", "b"], "give a list of names"),
        ({"size": 64}, [0, 1, 1], "cannot be resized"),
        ({"method": "svm"}, [0, 1, 1], "give at most 2, or 50,000 with the auto method"),
    ],
)
def test_bad_input_is_refused(options, labels, message, monkeypatch):
    monkeypatch.setattr(choice, "MOST_FOR_OTHER_METHODS", 2)
    with refused(message):
        FewShotClassifier(**options).fit(blobs(3)[0], labels)


def test_measurements_of_one_example_each_count_by_their_size_too():
    classifier = FewShotClassifier().fit([[10, 10], [20, 20.1], [40, 39.9]], list("sml"))
    assert classifier.predict([[10, 10.3], [40, 41], [39, 40], [21, 20]]).tolist() == list("sllm")


def test_a_large_offset_hides_no_difference():
    inputs, labels = blobs(60)
    assert (
        FewShotClassifier().fit(1.7e9 + inputs[:30], labels[:30]).score(1.7e9 + inputs[30:], labels[30:]) == 1
    )


def test_plain_rows_that_are_equal_are_no_copies():
    classifier = FewShotClassifier().fit([[0, 0]] * 9 + [[1, 1]] * 5, ["ok"] * 9 + ["bad"] * 5)
    classifier.partial_fit([[0, 0]], ["bad"])
    assert classifier.n_examples_ == 15
    assert classifier.predict([[0, 0]]).tolist() == ["ok"]


def test_a_matrix_of_labels_has_the_classes_for_columns_and_a_new_class_erases_no_label():
    inputs, targets = blobs(30)
    classifier = FewShotClassifier().fit(inputs, [[{"a"}, {"a", "b"}, set()][each] for each in targets])
    queries = blobs(9, seed=1)[0]
    assert classifier.score(queries, classifier.predict(queries)) == 1
    classifier.partial_fit(inputs[:2], [[0, 1], [1, 1]]).partial_fit(inputs[1:2], ["c"])
    assert classifier.example_labels(inputs[:3]) == [("b",), ("a", "b", "c"), ()]
