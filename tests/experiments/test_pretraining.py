"""Runs of two stages, and runs that start from another."""

import numpy as np
import pytest

from fewshot_jax.experiment import Experiment
from fewshot_jax.model import Model
from fewshot_jax.workdir import Workdir
from tests.data.samples import class_files, labels, refused, write
from tests.experiments.test_configs import TINY, config, contents
from tests.toys import flat

SMALL = (*TINY, "model.backbone=mlp", "model.filters=16")


def body(variables):
    return flat([variables["params"][name] for name in ("early", "penult")])


def test_a_run_whose_pretraining_was_cut_short_continues_into_the_longer_run(tmp_path, log):
    def run(folder, steps):
        return Experiment(config("meta_qda.py", *SMALL, "pretrain.steps=3", f"train.steps={steps}")).run(
            tmp_path / folder
        )[0]

    assert run("continued", 2)["pretrain_steps"] == 2
    short = Model.load(tmp_path / "continued")
    assert run("continued", 4) == run("straight", 4)
    continued, straight = (Workdir(tmp_path / name) for name in ("continued", "straight"))
    np.testing.assert_array_equal(flat(continued.latest.load()), flat(straight.latest.load()))
    kept = Model.load(tmp_path / "continued/after-2-pretraining-steps")
    np.testing.assert_array_equal(flat(kept.variables), flat(short.variables))
    assert kept.config == short.config
    assert "train.steps ends pretraining at step 2" in log()
    assert "moves to after-2-pretraining-steps" in log()

    # The backbone is the pretrained one, which is fixed here, and more steps leave that stage alone.
    np.testing.assert_array_equal(
        body(straight.variables()[0]), body(straight.pretraining.variables("latest")[0])
    )
    before = contents(straight.pretraining.path)
    assert run("straight", 5)["pretrain_steps"] == 3
    assert contents(straight.pretraining.path) == before


def test_a_run_starts_from_another_runs_backbone_and_never_tests_on_its_classes(tmp_path):
    def birds(parent, **splits):
        files = [class_files(labels(5, prefix), 3, f"{split}/") for split, prefix in splits.items()]
        return write(tmp_path / parent / "birds", {k: v for part in files for k, v in part.items()})

    data = (*SMALL, "data.image_size=16", f"data.name={birds('one', train='a', val='b')}")
    Experiment(config("simple_shot.py", *data)).run(tmp_path / "first")
    start = (*data, f"pretrain.workdir={tmp_path / 'first'}")
    Experiment(config("protonet.py", *start, "train.learning_rate=0")).run(tmp_path / "second")
    first, second = (Model.load(tmp_path / name) for name in ("first", "second"))
    np.testing.assert_array_equal(body(first.variables), body(second.variables))
    assert np.abs(first.variables["centre"]).max() > 0

    with refused("backbone has other params"):
        Experiment(config("protonet.py", *start, "model.filters=5"))
    with refused("cannot teach"):
        Experiment(config("rfs.py", *start, "classes.cosine=2"))
    Experiment(config("simple_shot.py", *data, "seed=1")).run(tmp_path / "other")
    with refused("fingerprint of pretrain.workdir"):
        Experiment(
            config("protonet.py", *data, "train.learning_rate=0", f"pretrain.workdir={tmp_path / 'other'}")
        ).run(tmp_path / "second")
    with refused("has seen every test class"):
        Experiment(config("protonet.py", *start, f"data.name={birds('two', train='c', val='b', test='a')}"))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nfts", "rfs", "s2m2", "flute", "deep_emd", "meta_niw", "in_context"])
def test_every_kind_of_method_runs_at_other_ways_and_shots_and_saves_a_classifier(name, tmp_path):
    from fewshot_jax import FewShotClassifier

    [result] = Experiment(config(f"{name}.py", *TINY, "task.ways=3", "task.shots=2")).run(tmp_path)
    images = np.random.default_rng(0).integers(256, size=(7, 28, 28), dtype=np.uint8)
    classifier = FewShotClassifier(tmp_path).fit(images, list("aabbcde"))
    classifier.save(tmp_path / "saved.safetensors")
    expected = classifier.predict_proba(images)
    np.testing.assert_allclose(
        FewShotClassifier.load(tmp_path / "saved.safetensors").predict_proba(images), expected
    )
    assert (result["ways"], expected.shape) == (3, (7, 5))


def test_another_method_keeps_the_modulation_as_another_predictor_does(tmp_path):
    Experiment(config("simple_cnaps.py", *SMALL)).train(tmp_path)
    model = Model.load(tmp_path)
    assert model.using("nil").learner.modulation == model.learner.for_testing("nil").modulation
    assert Model.from_record(model.using("nil").record()).learner.modulation
