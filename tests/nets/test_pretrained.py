"""The Linen networks and their preprocessing, against `transformers` on PyTorch."""

import json

import jax
import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from sklearn.datasets import load_sample_image

from fewshot_jax.data import Preprocessing
from fewshot_jax.data.images.reading import preprocess
from fewshot_jax.nets import hub
from fewshot_jax.nets.hub.transformers import text_sizes, vision_tower
from tests.networks import write_tokenizer
from tests.toys import KEY

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

pytestmark = pytest.mark.xdist_group("pytorch")

VIT = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "patch_size": 8, "image_size": 56}
TEXT = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 20}
TEXT |= {
    "vocab_size": 9,
    "max_position_embeddings": 6,
    "bos_token_id": 0,
    "pad_token_id": 1,
    "eos_token_id": 1,
}
TOWERS = {"vision_config": VIT | {"intermediate_size": 40}, "text_config": TEXT}
RESNET = {"embedding_size": 16, "hidden_sizes": [16, 32], "depths": [1, 2]}
PROCESSORS = {
    "dinov2": (transformers.BitImageProcessorPil, {"size": {"shortest_edge": 39}, "crop_size": 34}),
    "dinov2_with_registers": (
        transformers.BitImageProcessorPil,
        {"size": {"shortest_edge": 39}, "crop_size": 34},
    ),
    "vit": (transformers.ViTImageProcessorPil, {"size": 56}),
    "siglip": (transformers.SiglipImageProcessorPil, {"size": {"height": 56, "width": 56}}),
    "clip": (transformers.CLIPImageProcessorPil, {"size": {"shortest_edge": 56}, "crop_size": 56}),
    "resnet": (transformers.ConvNextImageProcessorPil, {"size": 34, "crop_pct": 0.9}),
}
REAL = ("facebook/dinov2-small", "google/vit-base-patch16-224", "microsoft/resnet-50")
SIGLIP = "google/siglip-base-patch16-224"
REAL += ("facebook/dinov2-with-registers-small", SIGLIP)
REAL_TIMM = ("timm/resnet18.a1_in1k", "timm/resnet50.a1_in1k")


def photographs():
    china, flower = (Image.fromarray(load_sample_image(name)) for name in ("china.jpg", "flower.jpg"))
    return [china, flower.transpose(Image.Transpose.ROTATE_90)]


def our_features(name):
    backbone, preprocessing = (
        hub.pretrained(str(name)),
        Preprocessing(**vars(hub.describe(str(name)).preprocessing)),
    )
    images = np.stack([preprocess(image, preprocessing) for image in photographs()]) / np.float32(255)
    return jax.jit(lambda images: backbone.apply(*backbone.init(KEY, images)[:2], images))(images)


def their_features(model, processor):
    with torch.no_grad():
        pixels = processor(photographs(), return_tensors="pt").pixel_values
        if hasattr(model, "get_image_features"):
            return model.eval().get_image_features(pixels).pooler_output.numpy()
        outputs = model.eval()(pixels)
    is_resnet = model.config.model_type == "resnet"
    return (outputs.pooler_output.flatten(1) if is_resnet else outputs.last_hidden_state[:, 0]).numpy()


def timm_features(name):
    """timm's ResNet and its transform, from their definitions."""
    functional = torch.nn.functional
    weights = {
        k: torch.tensor(v) for k, v in safetensors.numpy.load_file(hub.path_of(name, hub.WEIGHTS)).items()
    }
    options = json.loads(hub.path_of(name, "config.json").read_text())["pretrained_cfg"]
    size = options["input_size"][-1]
    processor = transformers.BitImageProcessorPil(
        size={"shortest_edge": int(size / options["crop_pct"])},
        crop_size=size,
        image_mean=options["mean"],
        image_std=options["std"],
    )

    def layer(maps, conv, norm, stride=1):
        kernel = weights[f"{conv}.weight"]
        maps = functional.conv2d(maps, kernel, stride=stride, padding=kernel.shape[-1] // 2)
        return functional.batch_norm(
            maps, *(weights[f"{norm}.{x}"] for x in ("running_mean", "running_var", "weight", "bias"))
        )

    maps = layer(processor(photographs(), return_tensors="pt").pixel_values, "conv1", "bn1", 2)
    maps = functional.max_pool2d(maps.relu(), 3, 2, 1)
    for block in sorted({key[:8] for key in weights if key.startswith("layer")}):
        stride, count = 1 + (block[-1] == "0" and block[5] != "1"), 2 + (f"{block}.conv3.weight" in weights)
        branch = maps
        for i in range(1, count + 1):
            branch = layer(
                branch.relu(), f"{block}.conv{i}", f"{block}.bn{i}", stride if i == count - 1 else 1
            )
        if f"{block}.downsample.0.weight" in weights:
            maps = layer(maps, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        maps = (maps + branch).relu()
    return maps.mean((2, 3)).numpy()


def assert_same_features(name, expected):
    error = np.linalg.norm(our_features(name) - expected, axis=1) / np.linalg.norm(expected, axis=1)
    print(f"{name}: relative error {error.max():.1e}")
    assert error.max() < 1e-4


def randomised(config):
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config)
    for name, tensor in model.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5) if name.endswith("running_var") else tensor.normal_(0.03, 0.3)
    return model.eval()


def assert_same_captions(name, model, texts, ids):
    captions = hub.Captions(str(name))
    assert captions.ids(texts).tolist() == ids
    found = jax.jit(captions.tower.apply)({"params": captions.params}, np.array(ids))
    with torch.no_grad():
        expected = model.get_text_features(torch.tensor(ids)).pooler_output.numpy()
    assert np.linalg.norm(found - expected) < 1e-4 * np.linalg.norm(expected)
    assert captions.scale == pytest.approx(model.logit_scale.exp().item(), rel=1e-5)


TWO_TOWERS = {
    "siglip": transformers.SiglipConfig(**TOWERS),
    "clip": transformers.CLIPConfig(**TOWERS, projection_dim=10),
}
CONFIGS = TWO_TOWERS | {
    "dinov2": transformers.Dinov2Config(**VIT),
    "dinov2-giant": transformers.Dinov2Config(**VIT, use_swiglu_ffn=True),
    "dinov2-registers": transformers.Dinov2WithRegistersConfig(**VIT),
    "vit": transformers.ViTConfig(**VIT, intermediate_size=40),
    "resnet-basic": transformers.ResNetConfig(**RESNET, layer_type="basic"),
    "resnet-bottleneck": transformers.ResNetConfig(**RESNET, layer_type="bottleneck"),
}


@pytest.mark.parametrize("family", TWO_TOWERS)
def test_small_random_text_towers_match(tmp_path, family):
    (model := randomised(TWO_TOWERS[family])).save_pretrained(tmp_path)
    write_tokenizer(tmp_path)
    texts = ["red", "a photo of a green photo of"]
    assert_same_captions(tmp_path, model, texts, [[5, 1, 1, 1, 1, 1], [2, 3, 4, 2, 6, 1]])


@pytest.mark.parametrize(("family", "kind"), [("siglip", "SiglipConfig"), ("clip", "CLIPConfig")])
def test_a_config_that_leaves_its_defaults_out_means_the_same(family, kind):
    short, whole = {"model_type": family}, getattr(transformers, kind)().to_dict()
    assert text_sizes(short) == text_sizes(whole)
    processor = {"size": 224, "do_normalize": False}
    assert vision_tower(short, processor).network == vision_tower(whole, processor).network


@pytest.mark.parametrize("config", CONFIGS.values(), ids=CONFIGS)
def test_small_random_networks_match(tmp_path, config):
    model = randomised(config)
    kind, options = PROCESSORS[config.model_type]
    model.save_pretrained(tmp_path)
    kind(**options).save_pretrained(tmp_path)
    assert_same_features(tmp_path, their_features(model, kind(**options)))


@pytest.mark.parametrize(
    "options", [{"do_normalize": False}, {"do_rescale": False}, {"rescale_factor": 1 / 127.5}]
)
def test_the_processors_scaling_is_followed(tmp_path, options):
    torch.manual_seed(0)
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**VIT, intermediate_size=40))
    processor = transformers.ViTImageProcessorPil(size=56, **options)
    model.save_pretrained(tmp_path)
    processor.save_pretrained(tmp_path)
    assert_same_features(tmp_path, their_features(model.vit, processor))


@pytest.fixture(scope="module", params=REAL + REAL_TIMM)
def downloaded(request):
    """Its scope sets it up before the network is cut off."""
    name = request.param
    if name in REAL_TIMM:
        return name, timm_features(name)
    model = transformers.AutoModel.from_pretrained(name)
    return name, their_features(model, PROCESSORS[model.config.model_type][0].from_pretrained(name))


@pytest.mark.slow
def test_published_networks_match(downloaded):
    assert_same_features(*downloaded)


@pytest.fixture(scope="module")
def siglip():
    hub.path_of(SIGLIP, "tokenizer.json")
    return transformers.AutoModel.from_pretrained(SIGLIP)


@pytest.mark.slow
def test_the_published_text_tower_matches(siglip):
    ids = [262, 266, 1304, 267, 262, 266, 2783]  # As SentencePiece gives them.
    assert_same_captions(SIGLIP, siglip, ["A photo of a cat."], [ids + [1] * (64 - len(ids))])
