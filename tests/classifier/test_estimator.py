import io
import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from sklearn.exceptions import NotFittedError
from sklearn.metrics import accuracy_score
from sklearn.model_selection import cross_val_score

from fewshot_jax import FewShotClassifier
from fewshot_jax.classifier import choice
from fewshot_jax.classifier.embedder import Embedder
from fewshot_jax.data.files import storage
from fewshot_jax.nets import Backbone
from tests.data.samples import encode, refused
from tests.networks import swatch, swatches, tiny_dinov2

pytestmark = pytest.mark.xdist_group("classifier")

QUERIES, ANSWERS = swatches([4, 4, 4], first=100)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return tiny_dinov2(tmp_path_factory.mktemp("network"))


@pytest.fixture(scope="module")
def fitted(network):
    return FewShotClassifier(network, cache=False).fit(*swatches([1, 3, 8]))


def test_it_labels_from_classes_of_any_size(fitted):
    assert fitted.predict(QUERIES).tolist() == ANSWERS.tolist()
    assert fitted.classes_.tolist() == ["blue", "green", "red"]
    assert (fitted.held_out_hits_.tolist(), fitted.folds_, fitted.suspects_) == ([True] * 11, 12, [])
    assert fitted.predict_proba([]).shape == (0, 3)


def test_a_prediction_is_the_same_alone_or_among_others_in_any_order(fitted):
    images = swatches([70, 70, 70], first=100)[0]
    together, order = fitted.predict_proba(images), np.random.default_rng(0).permutation(210)
    np.testing.assert_array_equal(fitted.predict_proba(images[order]), together[order])
    np.testing.assert_array_equal(fitted.predict_proba(images[-1:]), together[-1:])


def test_it_can_be_pickled_as_scikit_learns_tools_expect(fitted):
    copy = pickle.loads(pickle.dumps(fitted))
    np.testing.assert_array_equal(copy.predict_proba(QUERIES), fitted.predict_proba(QUERIES))


def test_paths_images_and_arrays_agree(fitted, tmp_path):
    (path := tmp_path / "one.png").write_bytes(encode(pixels := QUERIES[0]))
    forms = [
        pixels,
        pixels / 255,
        pixels.astype(int),
        path,
        str(path),
        io.BytesIO(path.read_bytes()),
        Image.open(path),
        Image.open(path).convert("RGBA"),
    ]
    assert len(np.unique(fitted.predict_proba(forms), axis=0)) == 1


def test_a_subject_at_one_side_of_a_wide_picture_counts(network):
    def widened(images):
        return np.pad(images, ((0, 0), (0, 0), (0, 80), (0, 0)), constant_values=128)

    images, labels = swatches([3, 3, 3])
    assert FewShotClassifier(network).fit(widened(images), labels).score(widened(QUERIES), ANSWERS) == 1


def test_scans_are_read_at_the_depth_of_the_examples_in_any_form(network, tmp_path):
    greys = np.stack([swatch("red", number)[..., 0] // darker for number, darker in enumerate([1, 8, 1, 8])])
    deep, labels = greys.astype(np.uint16) * 16, ["lit", "dark"]
    expected = FewShotClassifier(network).fit(greys[:2], labels).predict_proba(greys[2:])
    FewShotClassifier(network).fit(deep[:2], labels).save(tmp_path / "saved")
    loaded = FewShotClassifier.load(tmp_path / "saved")
    for form in (deep[2:], list(map(Image.fromarray, deep[2:])), list(map(encode, deep[2:]))):
        np.testing.assert_array_equal(loaded.predict_proba(form), expected)
    negative = encode(~(greys[2].astype(np.uint16) * 257), "TIFF", tiffinfo={262: 0})
    np.testing.assert_array_equal(loaded.predict_proba([Image.open(io.BytesIO(negative))]), expected[:1])


def test_it_works_in_cross_val_score(network):
    images, labels = swatches([8, 8, 8])
    numbers = np.unique(labels, return_inverse=True)[1]
    assert cross_val_score(
        FewShotClassifier(network), images, numbers, cv=2, error_score="raise"
    ).tolist() == [1, 1]


def test_a_mislabelled_example_is_named(network):
    images, labels = swatches([4, 4, 4])
    labels[5] = "red"
    [suspect] = FewShotClassifier(network).fit(images, labels).suspects_
    assert suspect[:3] == (5, "red", "green")


def test_a_threshold_leaves_doubtful_images_unlabelled(network):
    classifier = FewShotClassifier(network).fit(*swatches([4, 4, 4]))
    blend = swatch("red", 50) // 2 + swatch("blue", 50) // 2
    sure, unsure = classifier.predict_proba([QUERIES[0], blend]).max(axis=1)
    classifier.set_params(threshold=(sure + unsure) / 2)
    assert classifier.predict([QUERIES[0], blend]).tolist() == ["red", ""]
    assert classifier.score([QUERIES[0], blend], ["red", "red"]) == 0.5
    assert accuracy_score(["red", "red"], classifier.predict([QUERIES[0], blend])) == 0.5
    assert classifier.set_params(unlabelled=None).predict([QUERIES[0], blend]).tolist() == ["red", None]


@pytest.mark.parametrize(("classes", "unlabelled"), [([0, 1], -1), ([-1, 1], -2), ([False, True], -1)])
def test_among_numbers_the_unlabelled_are_a_number_that_is_no_class(network, classes, unlabelled):
    classifier = FewShotClassifier(network, threshold=1.0).fit(QUERIES[:2], classes)
    assert classifier.predict([QUERIES[0] // 2 + QUERIES[1] // 2]).tolist() == [unlabelled]


def test_a_score_counts_no_example_even_after_saving(fitted, tmp_path):
    fitted.save(tmp_path / "saved")
    (images, labels), loaded = swatches([1, 3, 8]), FewShotClassifier.load(tmp_path / "saved")
    assert loaded.example_labels([images[0], QUERIES[0]]) == [labels[0], None]
    assert loaded.score([*images, *QUERIES[:2]], [*labels, ANSWERS[0], "other"]) == 0.5
    assert loaded.score(images, labels) == 1


@pytest.mark.parametrize("method", [None, "tsa"])
def test_a_saved_classifier_needs_nothing_else(tmp_path, method):
    network = tiny_dinov2(tmp_path / "network")
    classifier = FewShotClassifier(network, method, cache=False).fit(*swatches([1, 1, 1]))
    classifier.save(tmp_path / "saved")
    network.rename(tmp_path / "gone")
    loaded = FewShotClassifier.load(tmp_path / "saved", cache=False)
    np.testing.assert_array_equal(loaded.predict_proba(QUERIES), classifier.predict_proba(QUERIES))
    assert loaded.score(QUERIES, ANSWERS) == 1


def test_a_newer_or_damaged_file_is_refused(fitted, tmp_path):
    safetensors.numpy.save_file({}, path := tmp_path / "saved", {"fewshot_jax": json.dumps({"format": 99})})
    with refused("newer fewshot-jax"):
        FewShotClassifier.load(path)
    fitted.save(path)
    path.write_bytes(path.read_bytes()[:-1])
    with refused("not a whole saved classifier"):
        FewShotClassifier.load(path)


def test_the_cache_embeds_only_what_is_new_and_is_never_stale(tmp_path, monkeypatch):
    embedded, finish = [], Embedder._finish

    def counting(self, prepared, cache):
        embedded.extend(each for each in prepared if not each.is_embedded)
        return finish(self, prepared, cache)

    def run(**options):
        embedded.clear()
        found = (
            FewShotClassifier(tmp_path / "network", **options).fit(*swatches([1, 1, 1])).predict_proba([path])
        )
        return found.tolist(), len(embedded)

    monkeypatch.setattr(Embedder, "_finish", counting)
    tiny_dinov2(tmp_path / "network")
    (path := tmp_path / "query.png").write_bytes(encode(QUERIES[0]))
    first, count = run()
    assert (count, run()) == (4, (first, 0))
    path.write_bytes(encode(QUERIES[-1]))
    assert run() == (run(cache=False)[0], 1)
    tiny_dinov2(tmp_path / "network", seed=1)
    assert run() == run(cache=False)

    right, value = (
        run()[0],
        FewShotClassifier(tmp_path / "network").fit(*swatches([1, 1, 1]))._fitted.embedder,
    )
    stored = value.all([path], "", use_cache=True).tobytes()
    for damage, again in [
        (lambda content: content.replace(stored, stored[::-1]), 1),
        (lambda content: content[: len(content) // 2], 4),
        (lambda content: b"damaged" * 100, 4),
    ]:
        for file in storage.cache_dir("embeddings").iterdir():
            file.write_bytes(damage(file.read_bytes()))
        assert (run(), run()) == ((right, again), (right, 0))
    monkeypatch.setenv("FEWSHOT_CACHE_DIR", str(path))  # No folder can be made in a file.
    assert run() == (right, 4)


def test_a_loaded_classifier_stores_queries_only_while_it_is_asked_to(fitted, tmp_path):
    fitted.save(tmp_path / "saved")
    FewShotClassifier.load(tmp_path / "saved").predict(QUERIES)
    loaded = FewShotClassifier.load(tmp_path / "saved", cache=True)
    loaded.set_params(cache=False).predict(QUERIES)
    assert not storage.cache_dir("embeddings").exists()
    loaded.set_params(cache=True).predict(QUERIES)
    assert storage.cache_dir("embeddings").exists()


def test_a_file_and_its_pixels_are_one_example(network):
    images, labels = swatches([2, 2, 2])
    classifier = (
        FewShotClassifier(network).fit(list(map(encode, images)), labels).partial_fit(images[:1], ["blue"])
    )
    assert (classifier.n_examples_, classifier.example_labels(images[:2])) == (6, ["blue", "red"])


def test_copies_count_once_and_hide_no_wrong_label(network):
    images, labels = swatches([4, 4, 4])
    labels[5] = "red"
    once = FewShotClassifier(network).fit(images, labels)
    twice = FewShotClassifier(network).fit(images.repeat(2, axis=0), labels.repeat(2))
    np.testing.assert_array_equal(twice.predict_proba(QUERIES), once.predict_proba(QUERIES))
    assert (twice.n_examples_, twice.held_out_hits_.sum(), twice.suspects_[0].row) == (12, 11, 10)


def test_single_columns_of_paths_and_of_labels_in_bytes_are_fitted_and_saved(network, tmp_path):
    images, labels = swatches([1, 1, 1])
    paths, labels = np.array([[tmp_path / f"{name}.png"] for name in labels]), labels.astype(bytes)[:, None]
    for [path], image in zip(paths, images, strict=True):
        path.write_bytes(encode(image))
    FewShotClassifier(network).fit(paths, labels).save(tmp_path / "saved")
    assert FewShotClassifier.load(tmp_path / "saved").score(paths, labels) == 1


@pytest.mark.parametrize(
    ("images", "labels", "message"),
    [
        (QUERIES[:2], ["a", "a"], "has 1 class"),
        (QUERIES[:2], ["a", "b", "c"], "one for each of the 2"),
        (QUERIES[:2], ["a", None], r"labels\[1\] is None"),
        (QUERIES[:3], ["a", "b", np.nan], r"labels\[2\] is nan"),
        (QUERIES[0], ["a", "b"], "even if there is only one"),
        ([QUERIES[0], io.StringIO()], ["a", "b"], "not an open binary file"),
        ("a.png", ["a", "b"], "list of images"),
        (QUERIES[:2] * 1.0, ["a", "b"], r"images\[0\] is float64 and its values run"),
        ([QUERIES[0], "missing.png"], ["a", "b"], "Cannot read missing.png"),
        (["a.png"] * 2001, np.arange(2001), "2,001 classes: give at most 2,000"),
    ],
)
def test_bad_input_is_refused(network, images, labels, message):
    with refused(message):
        FewShotClassifier(network, cache=False).fit(images, labels)


def test_it_must_be_fitted_first():
    with pytest.raises(NotFittedError):
        FewShotClassifier().predict(QUERIES)


def test_importing_the_package_imports_no_library():
    subprocess.run(
        [sys.executable, "-c", "import sys, fewshot_jax; assert 'numpy' not in sys.modules"], check=True
    )


def test_a_large_support_set_never_passes_through_the_backbone_at_once(tmp_path, monkeypatch):
    monkeypatch.setattr(choice, "_MOST_VALUES", 6 * 32 * 32 * 3)
    sizes, measure = [], Backbone.measure
    monkeypatch.setattr(
        Backbone, "measure", lambda *arguments: sizes.append(len(arguments[2])) or measure(*arguments)
    )
    classifier = FewShotClassifier("npmaml-mini-imagenet-2000-steps").fit(*swatches([7, 7, 7]))
    assert (max(sizes), classifier.n_examples_, classifier.score(QUERIES, ANSWERS)) == (6, 21, 1)
    classifier.save(tmp_path / "saved")
    loaded = FewShotClassifier.load(tmp_path / "saved")
    np.testing.assert_array_equal(loaded.predict_proba(QUERIES), classifier.predict_proba(QUERIES))
