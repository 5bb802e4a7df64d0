"""Image augmentation that runs inside the compiled training step."""

import dataclasses

import jax
import jax.numpy as jnp

from fewshot_jax.task import Task

_SHIFT = 0.1  # of the image's side
_JITTER = 0.4


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Changes each image on its own.

    Attributes:
        crop: Shift by up to a tenth of the side, filling with zeros.
        flip: Mirror half of the images, left to right.
        colour: Scale brightness, contrast and saturation by 0.6 to 1.4.
    """

    crop: bool = False
    flip: bool = False
    colour: bool = False

    def __bool__(self) -> bool:
        """Whether it changes anything."""
        return self.crop or self.flip or self.colour

    def __call__(self, task: Task, key: jax.Array) -> Task:
        if not self:
            return task
        support_key, query_key = jax.random.split(key)
        return task.with_inputs(
            self.images(task.support.inputs, support_key), self.images(task.query.inputs, query_key)
        )

    def images(self, images: jax.Array, key: jax.Array) -> jax.Array:
        """float [n, h, w, channels] in 0-1 -> the same."""
        return jax.vmap(self._image)(images, jax.random.uniform(key, (len(images), 6), images.dtype))

    def _image(self, image: jax.Array, draws: jax.Array) -> jax.Array:
        if self.colour:
            brightness, contrast, saturation = 1 + _JITTER * (2 * draws[:3] - 1)
            grey = image.mean(axis=-1, keepdims=True)
            image = grey + saturation * (image - grey)
            image = jnp.clip(brightness * (grey.mean() + contrast * (image - grey.mean())), 0, 1)
        if self.flip:
            image = jnp.where(draws[3] < 0.5, image[:, ::-1], image)
        if self.crop:
            margin = round(_SHIFT * len(image))
            top, left = jnp.int32(draws[4:] * (2 * margin + 1))
            padded = jnp.pad(image, ((margin, margin), (margin, margin), (0, 0)))
            image = jax.lax.dynamic_slice(padded, (top, left, jnp.int32(0)), image.shape)
        return image
