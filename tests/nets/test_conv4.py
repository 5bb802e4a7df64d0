import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.signal

from fewshot_jax.nets import conv4
from fewshot_jax.nets.backbone import Backbone
from fewshot_jax.nets.conv4 import ConvBlocks
from fewshot_jax.nets.ops import conv_pool, conv_pool_gpu, winograd
from tests.toys import KEY, assert_close


def random_like(tree, seed):
    random = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: random.normal(size=leaf.shape), tree)


@pytest.mark.parametrize("shape", [(4, 4), (5, 7), (10, 3)])
def test_winograd_equals_scipys_correlation(float64, shape):
    random = np.random.default_rng(0)
    image, kernel = random.normal(size=(*shape, 3)), random.normal(size=(3, 3, 3, 2))
    padded = np.pad(image, ((1, 1), (1, 1), (0, 0)))
    expected = np.concatenate(
        [scipy.signal.correlate(padded, kernel[..., out], "valid") for out in range(2)], -1
    )
    actual = jax.jit(lambda x, k: winograd.convolve(x[None], winograd.transform_kernel(k), shape))(
        image, kernel
    )
    np.testing.assert_allclose(actual[0, : shape[0], : shape[1]], expected, atol=1e-12)


@pytest.fixture
def small_groups(monkeypatch):
    """Makes small inputs take the paths of large ones."""
    monkeypatch.setattr(conv_pool, "_GROUP_POSITIONS", 150)
    monkeypatch.setattr(conv_pool, "_UNGROUPED_POSITIONS", 150)
    monkeypatch.setattr(conv_pool, "_WINOGRAD_CHANNELS", 4)
    monkeypatch.setattr(conv_pool, "_WINOGRAD_POSITIONS", 100)
    monkeypatch.setattr(conv_pool_gpu, "_FEW_IMAGES", 5)
    yield
    conv_pool.conv_pool.clear_cache()
    conv_pool_gpu.conv_pool.clear_cache()


@pytest.fixture(params=["cpu", "gpu"])
def backend(request, monkeypatch):
    """Each backend's tuned path is plain JAX, so any device can run it."""
    monkeypatch.setattr(jax, "default_backend", lambda: request.param)


# Between them: patches and Winograd, with and without groups, a last group with gaps, and odd sizes.
@pytest.mark.parametrize(
    ("blocks", "shape", "masked", "measure"),
    [
        ((1, 2, 3), (7, 15, 13, 1), False, True),
        ((1, 2), (5, 10, 11, 3), True, True),
        ((1, 2), (5, 10, 6, 3), True, True),
        ((1, 2), (7, 15, 19, 1), False, False),
    ],
)
def test_tuned_equals_plain_to_second_order(float64, small_groups, backend, blocks, shape, masked, measure):
    images = np.random.default_rng(0).random(shape)
    mask = np.arange(len(images)) != 1 if masked else None
    tuned, plain = (Backbone.of(body=ConvBlocks(blocks, 10, path, None)) for path in (True, False))
    shapes = jax.eval_shape(plain.init, KEY, images)
    params, statistics = random_like(shapes[0], 1), jax.tree.map(np.abs, random_like(shapes[1], 2))
    scales = params["body"]["block1"]["norm"]["scale"]
    assert scales.min() < 0 < scales.max()
    direction = random_like((params, images), 3)

    def derivatives(backbone):
        def loss(point):
            if measure:
                outputs, measured = backbone.measure(*point, mask)
            else:
                outputs, measured = backbone.apply(point[0], statistics, point[1]), {}
            outputs = outputs if mask is None else outputs[mask]
            return jnp.sin(outputs).sum(), (outputs, measured)

        def along_direction(point):
            gradient, values = jax.grad(loss, has_aux=True)(point)
            return sum(jax.tree.leaves(jax.tree.map(jnp.vdot, gradient, direction))), (values, gradient)

        second, (values, first) = jax.jit(jax.grad(along_direction, has_aux=True))((params, images))
        return values, first, second

    for actual, expected in zip(derivatives(tuned), derivatives(plain), strict=True):
        assert_close(actual, expected, 1e-9)


def test_tuned_supports_forward_mode(float64, small_groups, backend):
    images = np.random.default_rng(0).random((5, 12, 12, 1))
    tuned, plain = (Backbone.of(body=ConvBlocks((1, 2), 10, path, None)) for path in (True, False))
    params = random_like(jax.eval_shape(plain.init, KEY, images)[0], 1)

    def tangent(backbone):
        run = lambda params: backbone.measure(params, images, None)[0]  # noqa: E731
        return jax.jit(lambda: jax.jvp(run, (params,), (random_like(params, 2),))[1])()

    assert_close(tangent(tuned), tangent(plain), 1e-9)


@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-4), (jnp.bfloat16, 3e-2)])
def test_full_size_features_are_near_float64s(backend, dtype, tolerance):
    images = np.random.default_rng(0).random((3, 84, 84, 3), np.float32)
    params = jax.jit(conv4().init)(KEY, images)[0]
    actual = jax.jit(conv4(tuned=True, dtype=dtype).measure)(params, images, None)[0]
    assert actual.shape == (3, 5, 5, 64)
    assert actual.dtype == np.float32
    with jax.enable_x64():
        wide = jax.tree.map(np.float64, (params, images))
        assert_close(actual, jax.jit(conv4(tuned=False).measure)(*wide, None)[0], tolerance)


def test_the_tuned_path_is_the_default(backend):
    assert conv4() == conv4(tuned=True) != conv4(tuned=False)
