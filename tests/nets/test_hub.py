"""Networks that would not be computed as published are refused."""

import json

import numpy as np
import safetensors.numpy

from fewshot_jax.nets import hub
from tests.data.samples import refused
from tests.networks import tiny_dinov2


def change(path, **keys):
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def test_a_tensor_that_the_network_would_not_use(tmp_path):
    weights = tiny_dinov2(tmp_path) / hub.WEIGHTS
    extra = {"embeddings.register_tokens": np.zeros(1, np.float32)}
    safetensors.numpy.save_file(safetensors.numpy.load_file(weights) | extra, weights)
    with refused("extra tensor embeddings.register_tokens"):
        hub.Weights(str(tmp_path))()


def test_images_that_are_not_square(tmp_path):
    change(tiny_dinov2(tmp_path) / "preprocessor_config.json", crop_size={"height": 28, "width": 14})
    with refused("28x14, which are not square"):
        hub.describe(str(tmp_path))


def test_a_timm_network_with_other_strides(tmp_path):
    change(tiny_dinov2(tmp_path) / "config.json", architecture="resnet18", model_args={"output_stride": 8})
    with refused("resnet18 with its own output_stride"):
        hub.describe(str(tmp_path))
