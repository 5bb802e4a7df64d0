import numpy as np
import pytest
from scipy.special import softmax

from fewshot_jax import FewShotClassifier
from fewshot_jax.classifier.names import NAMINGS, Names
from fewshot_jax.learners.calibrated import HeldOut
from fewshot_jax.nets.hub import Captions
from tests.data.samples import refused
from tests.networks import COLOURS, swatches, tiny_siglip

pytestmark = pytest.mark.xdist_group("names")

NAMING = NAMINGS["images"]
QUERIES, ANSWERS = swatches([4, 4, 4], first=100)


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    return tiny_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture
def knowing(network, monkeypatch):
    """Stands in for a trained text tower: a colour's caption points at pictures of it."""
    features = FewShotClassifier(network, classes=list(COLOURS)).fit().transform(swatches([1, 1, 1], 50)[0])
    vectors = dict(
        zip(
            map(NAMING.captions, COLOURS),
            30 * features / np.linalg.norm(features, axis=1)[:, None],
            strict=True,
        )
    )
    knows = NAMING._replace(embed=lambda _, __, captions: np.array([vectors[x] for x in captions]))
    monkeypatch.setitem(NAMINGS, "images", knows)


@pytest.mark.parametrize(
    ("label", "name"),
    [("012.Barn_Swallow", "Barn Swallow"), ("3 way valve", "3 way valve"), ("2.5mm", "2.5mm"), ("猫", "猫")],
)
def test_a_folders_name_becomes_a_caption(label, name):
    assert NAMING.captions(label) == (f"a photo of a {name}.",)


def test_names_alone_give_the_models_own_probabilities(network, tmp_path):
    import torch
    import transformers

    classifier = FewShotClassifier(network, classes={"r": "red", "g": "a green photo"}, precision="float32")
    classifier.fit().save(tmp_path / "saved")
    pixels = np.stack([classifier.reader.encode(each, "") for each in QUERIES]).transpose(0, 3, 1, 2)
    ids = Captions(str(network)).ids(["a green photo", "red"])
    model = transformers.AutoModel.from_pretrained(network)
    logits = model(torch.tensor(ids).long(), torch.tensor(pixels / 127.5 - 1).float()).logits_per_image
    found = FewShotClassifier.load(tmp_path / "saved").predict_proba(QUERIES)
    np.testing.assert_allclose(found, softmax(logits.detach().numpy(), axis=1), atol=1e-5)
    with refused("cannot tell what is unknown"):
        classifier.novelty(QUERIES)


def test_the_examples_trust_right_names_and_ignore_wrong_ones(network, knowing):
    images, labels = swatches([1, 1, 1])
    right, wrong = (FewShotClassifier(network).fit(images, np.roll(labels, shift)) for shift in (0, 1))
    assert right._fitted.state.names.weights[0] < 0.5
    without = FewShotClassifier(network, names=False).fit(images, np.roll(labels, 1))
    np.testing.assert_allclose(wrong.predict_proba(QUERIES), without.predict_proba(QUERIES), atol=1e-6)
    assert FewShotClassifier(network).fit(images, ["01", "02", "03"])._fitted.state.names is None


def test_a_named_class_needs_no_example_even_after_saving(network, knowing, tmp_path):
    FewShotClassifier(network, classes=list(COLOURS)).fit().save(tmp_path / "names")
    FewShotClassifier.load(tmp_path / "names").partial_fit(*swatches([2, 0, 2])).save(tmp_path / "both")
    loaded = FewShotClassifier.load(tmp_path / "both")
    assert (loaded.n_examples_, loaded.predict(QUERIES).tolist()) == (4, ANSWERS.tolist())
    np.testing.assert_allclose(loaded.predict_proba(QUERIES).sum(axis=1), 1, atol=1e-6)


def test_examples_of_one_class_are_kept_until_there_are_others(network, knowing, tmp_path):
    FewShotClassifier(network, classes=list(COLOURS)).fit(*swatches([2, 0, 0])).save(tmp_path / "saved")
    loaded = FewShotClassifier.load(tmp_path / "saved")
    assert loaded.predict(QUERIES).tolist() == ANSWERS.tolist()
    assert loaded.partial_fit(*swatches([0, 1, 0])).n_examples_ == 3


def test_no_example_has_a_say_in_the_weights_that_judge_it():
    """The names are right for the first example alone, by far. That must not count in its favour."""
    marks, points = np.eye(2, dtype=bool)[[0, 0, 1, 1]], np.float32([[1, 0], [0, 0], [0, 0], [-0.001, 0]])
    held_out = HeldOut(np.zeros((4, 2), np.float32), np.ones(4, bool))
    names, judged = Names.with_examples(NAMING, np.float32([[50, 0], [0, 0]]), points, marks, held_out)
    assert judged.logits[0, 0] < 0.5 * names.weights[1] * 50


@pytest.mark.parametrize(("classes", "message"), [(["red"], "1 class"), (["red", "42"], "'42' has no name")])
def test_bad_names_are_refused(network, classes, message):
    with refused(message):
        FewShotClassifier(network, classes=classes).fit()
