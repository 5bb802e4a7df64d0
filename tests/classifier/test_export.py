import json

import numpy as np
import pytest
from PIL import Image

from experiments import outputs
from fewshot_jax import FewShotClassifier
from fewshot_jax.classifier.export import to_onnx
from tests.experiments.test_commands import fewshot
from tests.networks import swatches, tiny_dinov2, tiny_siglip
from tests.test_docs import example

pytest.importorskip("jax2onnx")
onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.xdist_group("export")

(IMAGES, LABELS), QUERIES = swatches([2, 2, 2]), swatches([3, 2, 2], first=100)[0]
BLENDS = QUERIES // 2 + np.roll(QUERIES, 3, axis=0) // 2


def assert_same_answers(model, classifier, queries):
    session, reader = onnxruntime.InferenceSession(model), classifier.reader
    inputs = np.stack([reader.encode(reader.read(each, ""), "") for each in queries])
    probabilities, *novelty = session.run(None, {"inputs": inputs})
    np.testing.assert_allclose(probabilities, classifier.predict_proba(queries), atol=1e-3)
    metadata = {key: json.loads(text) for key, text in session.get_modelmeta().custom_metadata_map.items()}
    assert metadata["classes"] == classifier.classes_.tolist()
    if novelty:
        np.testing.assert_allclose(novelty[0], classifier.novelty(queries), atol=1e-4)
        assert metadata["novelty_threshold"] == classifier.novelty_threshold_


def test_the_command_exports_a_saved_classifier_and_replaces_only_its_own(tmp_path, monkeypatch):
    classifier = FewShotClassifier(tiny_dinov2(tmp_path / "network"), precision="float32").fit(IMAGES, LABELS)
    classifier.save(tmp_path / "saved")
    fewshot(tmp_path, "export", "--classifier=saved", "--output=pets.onnx")
    assert_same_answers(tmp_path / "pets.onnx", classifier, BLENDS)
    assert outputs.output_path(str(tmp_path / "pets.onnx"), "--output", outputs.ONNX)

    monkeypatch.chdir(tmp_path)
    Image.fromarray(QUERIES[-1]).save("new.jpg")
    exec(example("predict.md", 1), names := {})
    assert names["label"] == "blue"


@pytest.mark.parametrize("case", ["names", "several labels", "conv4"])
def test_every_kind_of_classifier_converts(case, tmp_path):
    queries = BLENDS
    if case == "names":
        classifier = FewShotClassifier(tiny_siglip(tmp_path), classes=["photo"], precision="float32")
        classifier.fit(IMAGES, LABELS)
    elif case == "conv4":
        classifier = FewShotClassifier("npmaml-mini-imagenet-2000-steps").fit(IMAGES, LABELS)
    else:
        classifier = FewShotClassifier().fit(IMAGES.mean(axis=(1, 2)), [{each} for each in LABELS])
        queries = BLENDS.mean(axis=(1, 2))
    assert_same_answers(
        to_onnx(classifier._fitted, classifier._rule).SerializeToString(), classifier, queries
    )
