import dataclasses

import jax
import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn.base import clone

from fewshot_jax import FewShotClassifier
from fewshot_jax.classifier import steps
from fewshot_jax.config.files import read_config
from fewshot_jax.data import Format, from_texts
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.sampling import Fixed
from fewshot_jax.data.sequences import stacked
from fewshot_jax.evaluation import evaluate
from fewshot_jax.experiment import Experiment
from fewshot_jax.model import Model
from tests.data.samples import refused, write
from tests.networks import TOPICS, sentences, sound_file, tiny_encoder, tiny_whisper, tone

pytestmark = pytest.mark.xdist_group("texts_and_clips")

THREE = list(TOPICS)[:3]
SHORT = {"train.steps": 2, "train.tasks_per_batch": 2, "task.ways": 3, "task.queries": 2, "eval.tasks": 6}


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return tiny_encoder(tmp_path_factory.mktemp("encoder"))


def tones(pitches, seeds, folder="."):
    return {f"{folder}/{p}/{n}.wav": sound_file(tone(p, n, 0.3 + n % 2 / 6)) for p in pitches for n in seeds}


def trained(method, workdir, settings):
    config = read_config(method)
    config.update_from_flattened_dict(SHORT | {"eval.validation_tasks": 2} | settings)
    return Experiment(config).run(workdir)[0]


@pytest.mark.parametrize("method", [None, "tsa"])
def test_texts_of_any_length_are_labelled_alike_alone_together_and_once_saved(encoder, tmp_path, method):
    classifier = FewShotClassifier(encoder, method, precision="float32").fit(*sentences(THREE, 4))
    texts, labels = sentences(THREE, 2, seed=1)
    texts[0] = " ".join([texts[0]] * 5)
    chances = classifier.predict_proba(texts)
    assert classifier.classes_[chances.argmax(axis=1)].tolist() == labels
    classifier.save(tmp_path / "saved")
    np.testing.assert_allclose(
        FewShotClassifier.load(tmp_path / "saved").predict_proba(texts[1:2]), chances[1:2], atol=1e-4
    )
    assert texts[1].encode() not in (tmp_path / "saved").read_bytes()
    with refused(r"texts\[1\] has no text"):
        classifier.predict(["ash1", " \n"])


def test_descriptions_label_texts_without_examples_and_add_a_class(encoder, tmp_path):
    described = {topic: " ".join(2 * TOPICS[topic]) for topic in THREE}
    texts, labels = sentences(THREE, 3)
    FewShotClassifier(encoder, classes=described).fit().save(tmp_path / "saved")
    classifier = FewShotClassifier.load(tmp_path / "saved")
    assert classifier.predict(texts).tolist() == labels
    assert classifier.partial_fit(*sentences(THREE[:2], 3, seed=1)).predict(texts).tolist() == labels


def test_a_run_on_texts_trains_its_last_block_and_serves_a_classifier(encoder, tmp_path):
    texts, labels = sentences(list(TOPICS), 5, longest=13)
    write(
        tmp_path,
        {
            "set.csv": "\n".join(
                map(",".join, zip(["text", *texts], ["label", *labels], strict=True))
            ).encode()
        },
    )
    settings = {"data.name": str(tmp_path / "set.csv"), "model.backbone": str(encoder), "task.shots": 3}
    assert trained("npmaml", tmp_path / "run", settings)["accuracy"] > 70
    before, after = (Model.load(each).variables["params"] for each in (encoder, tmp_path / "run"))
    np.testing.assert_array_equal(before["early"]["stem"]["words"], after["early"]["stem"]["words"])
    assert np.any(
        before["penult"]["block2"]["query"]["kernel"] != after["penult"]["block2"]["query"]["kernel"]
    )
    assert (
        FewShotClassifier(tmp_path / "run").fit(texts[:15], labels[:15]).score(*sentences(THREE, 3, 1)) > 0.7
    )


def test_evaluation_on_texts_scores_the_same_whatever_the_padding(encoder):
    texts, labels = sentences(THREE, 3, longest=30)
    model = Model.load(encoder).using("prototype")
    dataset = from_texts(texts, labels, splits=["test"] * 9).reopen(Format(model.encoding), False)
    episodes = Episodes(dataset, "test", Fixed(3, 1, 1))
    embed = jax.jit(model.learner.backbone.apply)
    padded = stacked(list(dataset.split("test").inputs))
    features, drawn = np.asarray(embed(model.variables["params"], {}, padded)), episodes.draw(0, 0, 4)
    logits = -np.square(
        features[drawn.query.inputs][:, :, None] - features[drawn.support.inputs][:, None]
    ).sum(-1)
    expected = -np.diagonal(log_softmax(logits, axis=-1), axis1=1, axis2=2).mean(axis=1)
    for norm in ("running", "support"):
        scores = evaluate(dataclasses.replace(model.learner, norm=norm), model.variables, episodes, 4)
        np.testing.assert_allclose(scores["loss"].per_task, expected, atol=1e-3)


def test_a_run_on_clips_of_several_lengths_gets_a_backbone_for_sound(tmp_path):
    write(tmp_path / "set", tones(range(9), range(4)))
    result = trained(
        "protonet",
        tmp_path / "run",
        {"data.name": str(tmp_path / "set"), "model.filters": 8, "train.steps": 40},
    )
    assert result["accuracy"] > 70
    assert Model.load(tmp_path / "run").config.model.backbone == "audio_conv4"


def test_whisper_labels_clips_from_files_and_from_samples(tmp_path):
    write(tmp_path, files := tones([0, 4, 8], range(3)))
    classifier = FewShotClassifier(tiny_whisper(tmp_path / "model"))
    classifier.fit([tmp_path / name for name in files], np.repeat([0, 4, 8], 3))
    queries = [(tone(pitch, 9, 0.3, 44_100), 44_100) for pitch in (8, 0, 4)]
    assert classifier.predict(queries).tolist() == [8, 0, 4]


def test_tuning_learns_which_words_matter_and_judges_by_examples_that_it_has_not_seen(
    encoder, tmp_path, monkeypatch
):
    def noisy(count, seed):
        """One word tells the class, among many that do not."""
        random, labels = np.random.default_rng(seed), np.repeat([0, 1], count)
        noise = random.choice([word for topic in list(TOPICS)[2:] for word in TOPICS[topic]], (2 * count, 20))
        return [" ".join([["ash0", "bay0"][y], *x]) for x, y in zip(noise, labels, strict=True)], labels

    monkeypatch.setattr(steps, "_PASSES", 12)  # A random encoder has further to go.
    (texts, labels), test = noisy(12, 0), noisy(50, 1)
    frozen, tuned = (
        FewShotClassifier(encoder, tune=tune, precision="float32").fit(texts, labels)
        for tune in (False, True)
    )
    assert tuned.score(*test) > frozen.score(*test) + 0.1
    assert (tuned.folds_, len(tuned.held_out_hits_)) == (2, 24)

    tuned.save(tmp_path / "saved")
    loaded = FewShotClassifier.load(tmp_path / "saved")
    np.testing.assert_allclose(loaded.predict_proba(test[0]), tuned.predict_proba(test[0]), atol=1e-5)
    assert len(loaded.partial_fit(*noisy(2, 2)).held_out_hits_) == 4
    assert loaded.novelty_threshold_ == tuned.novelty_threshold_

    meaningless = clone(tuned).fit(texts, np.arange(24) % 2)
    assert meaningless.held_out_hits_.mean() < 0.75
    assert meaningless.predict_proba(test[0]).max(axis=1).mean() < 0.7
