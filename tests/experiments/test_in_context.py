"""The systems that answer in words or pictures, from users' files to results."""

import json
import shutil

import jax
import numpy as np
import pytest

from fewshot_jax import FewShotClassifier
from fewshot_jax.config.files import read_config
from fewshot_jax.data import Format, Preprocessing, from_texts, load_dataset
from fewshot_jax.data.episodes import Episodes
from fewshot_jax.data.loading import name_of, open_dataset
from fewshot_jax.data.names import spelt
from fewshot_jax.data.sampling import Fixed, Variable
from fewshot_jax.evaluation import embeddings
from fewshot_jax.experiment import Experiment
from fewshot_jax.model import Model
from fewshot_jax.nets import hub
from fewshot_jax.sweep import Grid, sweep
from fewshot_jax.targets import Edits
from fewshot_jax.workdir import Workdir
from tests.data.samples import class_files, encode, pixels, refused, write
from tests.networks import TOPICS, sentences, tiny_dinov2, tiny_language_model
from tests.toys import flat

pytestmark = pytest.mark.xdist_group("in_context")

SHORT = {"train.steps": 2, "train.checkpoint_every": 1, "eval.tasks": 2, "eval.validation_tasks": 2}


@pytest.fixture(scope="module")
def language(tmp_path_factory):
    return str(tiny_language_model(tmp_path_factory.mktemp("language")))


def experiment(method, settings):
    config = read_config(method)
    config.update_from_flattened_dict(SHORT | settings)
    return Experiment(config)


def lines(records):
    return "".join(json.dumps(each) + "\n" for each in records).encode()


def task_files(count=6):
    def records(topics):
        texts, labels = sentences(topics, count // 2, longest=6)
        return [{"input": x, "output": y, "options": topics} for x, y in zip(texts, labels, strict=True)]

    names = list(TOPICS)
    splits = ("train", "train", "val", "test")
    return {
        f"{split}/task{n}.jsonl": lines(records(names[2 * n : 2 * n + 2])) for n, split in enumerate(splits)
    }


def test_a_language_model_labels_texts_and_says_how_many_examples_it_drops(language, tmp_path, log):
    classifier = FewShotClassifier(language, "direct").fit(*sentences(["ash", "bay"], 12))
    assert "of the examples do not fit this model's context" in log()
    texts = sentences(["ash", "bay"], 2, seed=1)[0]
    classifier.save(tmp_path / "saved")
    loaded = FewShotClassifier.load(tmp_path / "saved")
    np.testing.assert_allclose(loaded.predict_proba(texts), classifier.predict_proba(texts), atol=1e-6)
    with refused(r"texts\[0\] has 70 tokens, and this language model takes 64"):
        classifier.predict(["#" * 70])


def test_meta_icl_trains_on_task_files_and_stores_frozen_weights_once(language, tmp_path):
    settings = {"model.backbone": language, "model.blocks": 1, "task.shots": 3}
    settings |= {"data.name": str(write(tmp_path / "tasks", task_files()))}
    experiment("meta_icl", settings | {"train.steps": 1}).train(tmp_path / "run")
    [result] = experiment("meta_icl", settings).run(tmp_path / "run")
    assert (result["predictor"], result["shots"], result["transductive"]) == ("channel", 3, False)

    workdir, start = Workdir(tmp_path / "run"), hub.pretrained(language).weights()
    assert [each.load()["variables"]["params"]["early"].size for each in (workdir.best, workdir.latest)] == [
        1,
        1,
    ]
    params = (model := Model.load(workdir.path, "latest")).variables["params"]
    assert flat(params["early"]).tobytes() == flat(start["early"]).tobytes()
    assert not np.array_equal(flat(params["penult"]), flat(start["penult"]))

    [row] = sweep(
        [model],
        Grid(
            [name_of(topics := from_texts(*sentences(["ink", "gem", "hut"], 4), splits=["test"] * 12))],
            [2],
            [1],
            ["direct"],
            tasks=2,
        ),
    )
    assert row["dataset"] == topics.name
    assert (row["test_ways"], row["predictor"]) == (2, "direct")
    shutil.rmtree(workdir.path / "checkpoints/frozen")
    with refused("frozen is missing"):
        Model.load(workdir.path)


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"input": "a", "output": "b", "options": ["c", "d"]}, "output of .*line 7 is not among its options"),
        ({"input": " ", "output": "b"}, "input of .*line 7 has no text"),
        ({"input": "a"}, "line 7 has no text under `output`"),
        ({"input": "a", "output": "b", "options": "b"}, "options of .*line 7 are no list"),
    ],
)
def test_a_bad_line_of_a_task_is_named(tmp_path, record, message):
    files = task_files()
    files["val/task2.jsonl"] += lines([record])
    with refused(message):
        load_dataset(write(tmp_path, files))


def test_tasks_in_one_file_are_those_of_a_folder(tmp_path):
    files = task_files()
    records = [
        json.loads(line) | {"split": name.split("/")[0], "task": name[-11:-6]}
        for name, content in files.items()
        for line in content.splitlines()
    ]
    write(tmp_path, {"all.jsonl": lines(records[::-1])})
    found = [load_dataset(path) for path in (tmp_path / "all.jsonl", write(tmp_path / "tasks", files))]
    assert found[0].fingerprint == found[1].fingerprint
    assert found[0].groups("train") == ("task0", "task1")


@pytest.mark.parametrize("shape", [Fixed(3, 2, 1, label_noise=1.0), Variable(2, 4, 6, 1)])
def test_episodes_carry_the_names_of_their_classes(language, shape):
    model = Model.load(language)
    topics, target = from_texts(*sentences(list(TOPICS), 4), splits=["val"] * 36), model.target
    dataset = open_dataset(name_of(topics), Format(model.encoding, target))
    part, drawn = dataset.split("val"), Episodes(dataset, "val", shape).draw(0, 0, 5).query
    expected = np.repeat(spelt(target, part.class_names), part.class_sizes, axis=0)[drawn.inputs]
    found = np.take_along_axis(drawn.names, drawn.targets[..., None], axis=1)
    assert (found == expected).all(axis=-1)[True if drawn.mask is None else drawn.mask].all()


@pytest.mark.parametrize("method", [pytest.param("frozen", marks=pytest.mark.slow), "meta_mapper"])
def test_captioners_embed_each_picture_once_and_train_only_the_mapper(
    language, tmp_path, monkeypatch, method
):
    embedded, run = [], embeddings.Batched.__call__

    def counted(self, rows, take):
        embedded.extend(each.tobytes() for each in take(rows))
        return run(self, rows, take)

    monkeypatch.setattr(embeddings.Batched, "__call__", counted)
    data = write(tmp_path / "data", class_files(TOPICS, 2))
    settings = {"model.backbone": str(tiny_dinov2(tmp_path / "vision")), "method.language_model": language}
    trained = experiment(method, settings | {"data.name": str(data), "data.image_size": 28, "task.ways": 3})
    trained.run(tmp_path / "run")
    assert len(embedded) == len(set(embedded)) == 18

    start, end = trained.trainer.init(0).variables["params"], Model.load(tmp_path / "run").variables["params"]
    assert [name for name in start if not np.array_equal(flat(start[name]), flat(end[name]))] == ["mapper"]


@pytest.mark.slow
def test_the_mapper_learns_the_names_of_its_examples_and_writes_them(language, tmp_path, optimised):
    settings = {"model.backbone": str(tiny_dinov2(tmp_path)), "method.language_model": language}
    settings |= {"data.name": str(write(tmp_path / "data", class_files(TOPICS, 2))), "task.ways": 3}
    built = experiment("meta_mapper", settings | {"data.image_size": 28})
    learner, episodes, key = built.learner, built.trainer.episodes, jax.random.key(0)
    support = episodes.encoding.floats(jax.tree.map(lambda leaf: leaf[0], episodes.tasks(0, 0, 1))).support

    @jax.jit
    def answers(variables):
        before, after = (learner.for_testing(steps=n).adapt(variables, support, key) for n in (0, 20))
        written = learner.describe(after, support.inputs)
        forced = after._replace(names=jax.numpy.concatenate([written[:, :1], np.arange(1, 257)[:, None]]))
        return (*(learner.predict(each, support.inputs) for each in (before, after, forced)),)

    before, after, first_tokens = answers(built.trainer.init(0).variables)
    assert np.trace(after) > np.trace(before)
    np.testing.assert_allclose(np.diag(first_tokens), first_tokens.max(axis=1), atol=1e-5)


def pictures_with_masks(count=60):
    files = {f"images/{n}.png": encode(pixels("any", n)) for n in range(count)}
    forms = (np.uint8(1), np.uint8([[[0, 0, 90]]]), np.uint8([[[255] * 4]]), np.uint8([[[0, 0, 0, 255]]]))
    marks = [(pixels("any", n)[..., :1] > 127) * forms[n % 4] for n in range(count)]
    return files | {f"masks/{n}.png": encode(each.squeeze()) for n, each in enumerate(marks)}


def test_edits_keep_each_picture_in_one_split_and_beside_its_own_mask(tmp_path):
    wanted = Format(Preprocessing(16), Edits())
    dataset = open_dataset(str(write(tmp_path, pictures_with_masks())), wanted)
    assert (
        sum(len(set(each)) for each in dataset.digests.values())
        == len(set(np.concatenate(list(dataset.digests.values()))))
        == 60
    )
    part = dataset.split("train")
    inputs, targets = (
        dict(zip(part.class_names, np.split(x, len(part.class_names)), strict=True))
        for x in (part.inputs, part.targets)
    )
    np.testing.assert_allclose(
        np.int32(targets["negative (train)"]), 255 - inputs["negative (train)"], atol=1
    )
    np.testing.assert_array_equal(
        targets["segmentation (train)"][..., 1] > 0, inputs["segmentation (train)"][..., 0] > 127
    )
    np.testing.assert_array_equal(targets["denoising (train)"], inputs["segmentation (train)"])
    (tmp_path / "masks/7.png").unlink()
    with refused("7.png has no mask"):
        open_dataset(str(tmp_path), wanted)


def test_visual_prompting_trains_on_a_flat_folder_and_draws_its_grids(tmp_path):
    data = write(tmp_path / "data", {f"{n}.png": encode(pixels("any", n)) for n in range(80)})
    settings = {"data.name": str(data), "data.image_size": 16, "method.width": 8, "method.depth": 1}
    with refused("augment.flip would not fit"):
        experiment("visual_prompting", settings | {"augment.flip": True})
    [result] = experiment("visual_prompting", settings | {"train.tasks_per_batch": 2}).run(tmp_path / "run")
    assert 0 < result["mse"] < 1
    assert not result["transductive"]
    assert (tmp_path / "run/fit.png").exists()
