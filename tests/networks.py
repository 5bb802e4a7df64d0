"""Tiny networks with random weights, in the files that the Hugging Face Hub has, and inputs for them."""

import io
import json

import numpy as np
import pytest
import safetensors.numpy
import soundfile
import tokenizers

from tests.data.samples import encode

WIDTH = 16
SIZES = {"hidden_size": WIDTH, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}


def tiny_dinov2(folder, seed=0):
    layers = {"attention.output.dense": (WIDTH, WIDTH), "mlp.fc1": (32, WIDTH), "mlp.fc2": (WIDTH, 32)}
    layers |= {f"attention.attention.{name}": (WIDTH, WIDTH) for name in ("query", "key", "value")}
    layers |= {"norm1": (WIDTH,), "norm2": (WIDTH,)}
    layers = {f"encoder.layer.{index}.{name}": shape for index in (0, 1) for name, shape in layers.items()}
    layers |= {"embeddings.patch_embeddings.projection": (WIDTH, 3, 14, 14), "layernorm": (WIDTH,)}
    random = np.random.default_rng(seed)
    tensors = {
        "embeddings.cls_token": random.normal(0, 0.1, (1, 1, WIDTH)),
        "embeddings.position_embeddings": random.normal(0, 0.1, (1, 10, WIDTH)),
    }
    tensors |= {f"encoder.layer.{i}.layer_scale{j}.lambda1": np.ones(WIDTH) for i in (0, 1) for j in (1, 2)}
    for name, shape in layers.items():
        weight = random.normal(0, np.prod(shape[1:]) ** -0.5, shape) if shape[1:] else np.ones(shape)
        tensors |= {f"{name}.weight": weight, f"{name}.bias": np.zeros(shape[0])}

    config = {"model_type": "dinov2", "hidden_size": WIDTH, "mlp_ratio": 2, "layer_norm_eps": 1e-6}
    config |= {"num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 14, "image_size": 42}
    processor = {"size": {"shortest_edge": 32}, "do_center_crop": True, "crop_size": 28, "resample": 3}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "preprocessor_config.json").write_text(
        json.dumps(processor | {"image_mean": [0.5] * 3, "image_std": [0.25] * 3})
    )
    safetensors.numpy.save_file(
        {name: np.float32(x) for name, x in tensors.items()}, folder / "model.safetensors"
    )
    return folder


def tiny_siglip(folder):
    transformers = pytest.importorskip("transformers")
    transformers.set_seed(0)
    text = {"vocab_size": 8, "max_position_embeddings": 8, "bos_token_id": 0, "eos_token_id": 1}
    config = transformers.SiglipConfig(
        vision_config=SIZES | {"image_size": 28, "patch_size": 14}, text_config=SIZES | text
    )
    transformers.SiglipModel(config).save_pretrained(folder)
    transformers.SiglipImageProcessorPil(size={"height": 28, "width": 28}).save_pretrained(folder)
    write_tokenizer(folder)
    return folder


def write_tokenizer(folder):
    words = ["[unknown]", "[end]", "a", "photo", "of", "red", "green", "blue"]
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: index for index, word in enumerate(words)}, "[unknown]")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("$A [end]", None, [("[end]", 1)])
    tokenizer.save(str(folder / "tokenizer.json"))


COLOURS = {"red": (200, 50, 50), "green": (50, 200, 50), "blue": (50, 50, 200)}


def swatch(colour, number):
    """A noisy patch of one colour, which even a random network tells from the others."""
    random = np.random.default_rng([number, *COLOURS[colour]])
    return (
        random.normal(COLOURS[colour] + random.normal(0, 12, 3), 20, (36, 40, 3))
        .clip(0, 255)
        .astype(np.uint8)
    )


def swatches(counts, first=0):
    labels = np.repeat(list(COLOURS), counts)
    return np.stack([swatch(label, first + number) for number, label in enumerate(labels)]), labels


def swatch_files(colour, folder, numbers):
    return {f"{folder}/{number}.png": encode(swatch(colour, number)) for number in numbers}


TOPICS = {
    name: [f"{name}{number}" for number in range(4)]
    for name in ("ash", "bay", "cod", "dew", "elk", "fig", "gem", "hut", "ink")
}


def sentences(topics, count, seed=0, longest=9):
    """Each has only its topic's words, so that even a random encoder tells the topics apart."""
    random, labels = np.random.default_rng(seed), np.repeat(topics, count).tolist()
    return [" ".join(random.choice(TOPICS[each], random.integers(6, longest + 1))) for each in labels], labels


def tiny_encoder(folder, family="Bert", pooling=None):
    transformers = pytest.importorskip("transformers")
    transformers.set_seed(0)
    words = [
        "[start]",
        "[pad]",
        "[end]",
        "[unknown]",
        "query",
        ":",
        *TOPICS,
        *np.ravel(list(TOPICS.values())).tolist(),
    ]
    sizes = SIZES
    if family == "DistilBert":
        sizes = {"dim": WIDTH, "hidden_dim": 32, "n_layers": 2, "n_heads": 2}
    config = getattr(transformers, f"{family}Config")(
        **sizes, vocab_size=len(words), max_position_embeddings=26, pad_token_id=1, initializer_range=0.2
    )
    model = getattr(transformers, f"{family}Model")(config)
    model.embeddings.word_embeddings.weight.data *= 4
    model.save_pretrained(folder)
    tokenizer = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: index for index, word in enumerate(words)}, "[unknown]")
    )
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    ends = [("[start]", 0), ("[end]", 2)]
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing("[start] $A [end]", None, ends)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"model_max_length": 24}')
    if pooling:
        modules = {"Transformer": "", "Pooling": "pool", "Normalize": "norm"}
        listed = [{"type": f"sentence_transformers.{kind}", "path": path} for kind, path in modules.items()]
        (folder / "modules.json").write_text(json.dumps(listed))
        (folder / "pool").mkdir()
        (folder / "pool/config.json").write_text(json.dumps(pooling))
    return folder


def tiny_whisper(folder):
    transformers = pytest.importorskip("transformers")
    transformers.set_seed(0)
    sizes = {"d_model": WIDTH, "encoder_layers": 4, "encoder_ffn_dim": 32, "encoder_attention_heads": 2}
    unused = {"decoder_layers": 1, "decoder_ffn_dim": 2, "decoder_attention_heads": 1, "vocab_size": 4}
    ids = dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id"), 0)
    config = transformers.WhisperConfig(**sizes, **unused, **ids, max_source_positions=25, init_std=0.2)
    transformers.WhisperModel(config).save_pretrained(folder)
    transformers.WhisperFeatureExtractor().save_pretrained(folder)
    return folder


def tone(pitch, seed=0, seconds=0.3, rate=16_000):
    """A noisy tone, `pitch` half octaves above 200 Hz."""
    random, times = np.random.default_rng([pitch, seed]), np.arange(round(seconds * rate)) / rate
    frequency = 200 * 2 ** (pitch / 2 + random.normal(0, 0.02))
    return np.float32(0.5 * np.sin(2 * np.pi * frequency * times) + random.normal(0, 0.01, len(times)))


def sound_file(samples, rate=16_000, form="WAV", subtype=None):
    soundfile.write(file := io.BytesIO(), samples, rate, subtype, format=form)
    return file.getvalue()


def tiny_language_model(folder, family="GPT2", positions=256, **options):
    transformers = pytest.importorskip("transformers")
    transformers.set_seed(0)
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(
        [*sentences(list(TOPICS), 30)[0], *9 * [*TOPICS, "a\n\n\nb"]], 400, show_progress=False
    )
    sizes = SIZES | {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": positions}
    if family == "GPT2":
        sizes = {"n_embd": WIDTH, "n_layer": 2, "n_head": 2, "n_positions": positions}
    ids = {"vocab_size": tokenizer.get_vocab_size(), "bos_token_id": 0, "eos_token_id": 0}
    config = getattr(transformers, f"{family}Config")(**sizes, **ids, **options, initializer_range=0.3)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder
