"""A tiny DINOv2 with random weights, in the files that the Hugging Face Hub has, and pictures for it."""

import json

import numpy as np
import pytest
import safetensors.numpy
import tokenizers

from tests.data.samples import encode

WIDTH = 16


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
    sizes = {"hidden_size": WIDTH, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    text = {"vocab_size": 8, "max_position_embeddings": 8, "bos_token_id": 0, "eos_token_id": 1}
    config = transformers.SiglipConfig(
        vision_config=sizes | {"image_size": 28, "patch_size": 14}, text_config=sizes | text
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
