import json
from pathlib import Path

import huggingface_hub
import jax
import numpy as np
import pytest
import tokenizers

from fewshot_jax.data import LogMel
from fewshot_jax.data.sequences import bucket, stacked
from fewshot_jax.model import Model
from fewshot_jax.nets import audio_conv4
from tests.data.samples import refused
from tests.networks import sentences, tiny_encoder, tiny_whisper, tone

torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")


def features(model, stored, length=None):
    embed = jax.jit(model.learner.backbone.apply)
    return np.asarray(embed(model.variables["params"], {}, stacked(stored, length)))


def states(folder, text):
    ids = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    return transformers.AutoModel.from_pretrained(folder)(torch.tensor([ids]))[0][0].detach().numpy()


@pytest.mark.parametrize(
    ("family", "pooling", "pool"),
    [
        ("Bert", {"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, lambda x: x[0]),
        ("MPNet", {"pooling_mode": "mean"}, lambda x: x.mean(axis=0)),
        ("Roberta", {"pooling_mode_max_tokens": True}, lambda x: x.max(axis=0)),
        ("DistilBert", None, lambda x: x.mean(axis=0)),
    ],
)
def test_padded_texts_get_the_features_that_pytorch_gives_each_alone(tmp_path, family, pooling, pool):
    model = Model.load(tiny_encoder(tmp_path, family, pooling))
    texts = ["ash1", *sentences(["bay", "cod"], 2, longest=22)[0], "dew1 elk2 " * 11]
    expected = np.array([pool(states(tmp_path, text)) for text in texts])
    expected /= np.linalg.norm(expected, axis=1, keepdims=True) if pooling else 1
    np.testing.assert_allclose(
        features(model, list(map(model.encoding.encode, texts)), 64), expected, atol=1e-4
    )


def test_every_window_of_a_long_text_counts_and_has_the_prefix(tmp_path):
    model, words = Model.load(folder := tiny_encoder(tmp_path / "e5-small")), ["ash1", "bay2", "cod3"] * 15
    windows = [states(folder, "query: " + " ".join(words[at : at + 20])) for at in (0, 20, 40)]
    [found] = features(model, [model.encoding.encode(" ".join(words))])
    np.testing.assert_allclose(found, np.concatenate(windows).mean(axis=0), atol=1e-4)


def test_an_encoder_with_a_part_that_is_not_computed_is_refused(tmp_path):
    tiny_encoder(tmp_path, pooling={"pooling_mode_lasttoken": True})
    with refused("pools by lasttoken"):
        Model.load(tmp_path)
    (tmp_path / "modules.json").write_text(json.dumps([{"type": "models.Dense", "path": "2_Dense"}]))
    with refused("with a Dense module"):
        Model.load(tmp_path)


def test_whispers_features_are_those_of_pytorch_on_each_window(tmp_path):
    model, samples = Model.load(tiny_whisper(tmp_path)), tone(3, seconds=1)
    samples = (centred := samples - samples.mean()) / np.abs(centred).max()
    extractor = transformers.WhisperFeatureExtractor()
    frames = torch.tensor(extractor(samples, sampling_rate=16_000, padding=False).input_features[0])
    encoder = transformers.WhisperModel.from_pretrained(tmp_path).encoder
    windows = encoder(torch.stack(frames.split(50, dim=1)), output_hidden_states=True).hidden_states[2]
    tokens = torch.nn.functional.layer_norm(windows.flatten(0, 1), windows.shape[-1:]).detach().numpy()
    stored = [model.encoding.encode(each) for each in (samples, samples[:5000])]
    found = features(model, stored, 192)
    np.testing.assert_allclose(found[0], np.append(tokens.mean(axis=0), tokens.max(axis=0)), atol=1e-3)
    np.testing.assert_allclose(found[1:], features(model, stored[1:]), atol=1e-4)


def test_the_log_mel_spectrogram_is_that_of_transformers():
    from transformers import audio_utils

    samples = (centred := (own := tone(5, seconds=0.7)) - own.mean()) / np.abs(centred).max()
    filters = audio_utils.mel_filter_bank(513, 128, 0, 8000, 16_000, "slaney", "slaney")
    window = audio_utils.window_function(1024)
    expected = audio_utils.spectrogram(
        samples, window, 1024, 512, power=2, mel_filters=filters, log_mel="log10"
    )
    np.testing.assert_allclose(LogMel().encode(0.01 * own) - 11, expected.T[:-1], atol=1e-3)


def test_padding_changes_neither_the_statistics_nor_the_features_of_audio_conv4():
    backbone, clips = audio_conv4(4), [LogMel(20).encode(tone(n, seconds=0.4 * n)) for n in (1, 2, 8)]
    params, _, _ = backbone.init(jax.random.key(0), stacked(clips))
    measure = jax.jit(backbone.measure)
    expected = measure(params, stacked(clips), None)
    found, statistics = measure(params, stacked([*clips, 2 * clips[0]], 300), np.arange(4) < 3)
    jax.tree.map(
        lambda *pair: np.testing.assert_allclose(*pair, atol=1e-4), (found[:3], statistics), expected
    )
    alone = jax.jit(backbone.apply)(params, statistics, stacked(clips[:1]))
    np.testing.assert_allclose(alone, found[:1], atol=1e-4)


@pytest.mark.parametrize("measure", [True, False])
def test_the_tuned_audio_conv4_equals_the_plain_one(float64, measure):
    clips = stacked([np.float64(LogMel(41).encode(tone(n, seconds=n / 2))) for n in (1, 2, 5)])
    params, statistics, _ = jax.jit(audio_conv4(16).init)(jax.random.key(0), clips)
    params = jax.tree.map(
        lambda leaf: np.float64(leaf) - 0.3 * (leaf.ndim == 1), params
    )  # Negative scales too.

    def derivatives(tuned):
        def loss(params):
            backbone = audio_conv4(16, tuned=tuned)
            if measure:
                return backbone.measure(params, clips, np.arange(3) != 1)[0].sum()
            return backbone.apply(params, statistics, clips).sum()

        return jax.jit(jax.value_and_grad(loss))(params)

    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-7), *map(derivatives, (True, False)))


def test_buckets_are_few_and_waste_little():
    lengths = np.arange(12, 5000)
    padded = np.array([bucket(each) for each in lengths.tolist()])
    assert ((lengths <= padded) & (padded <= 1.5 * lengths)).all()
    assert len(set(padded)) <= 20


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "intfloat/e5-small-v2",
        "distilbert/distilbert-base-uncased",
    ],
)
def test_published_encoders_give_the_features_of_sentence_transformers(name, tmp_path):
    if not isinstance(weights := huggingface_hub.try_to_load_from_cache(name, "model.safetensors"), str):
        pytest.skip(f"{name} has not been downloaded.")
    (folder := tmp_path / Path(name).name).symlink_to(Path(weights).parent)
    peer = pytest.importorskip("sentence_transformers").SentenceTransformer(str(folder))
    model, texts = (
        Model.load(folder),
        ["Où est ma carte ?", "我的卡丢了 🙁", "The parcel came late,\nand wet. " * 6],
    )
    expected = peer.encode(["query: " * ("e5" in name) + each for each in texts])
    np.testing.assert_allclose(features(model, list(map(model.encoding.encode, texts))), expected, atol=1e-4)
