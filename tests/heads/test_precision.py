"""On recent GPUs, a float32 product is rounded to TF32 unless it asks for the highest precision."""

import jax
import pytest

from fewshot_jax import heads
from tests.heads.samples import clusters, fitted


@pytest.mark.parametrize("head", heads.UNTRAINED.values(), ids=heads.UNTRAINED)
def test_every_product_of_a_head_and_of_its_gradient_has_full_precision(head):
    support = clusters([2, 3, 2])

    def total(inputs):
        features = head.read(inputs)
        return head.apply(fitted(head, support.with_inputs(features), {}), features).sum()

    program = jax.jit(jax.value_and_grad(total)).lower(support.inputs).as_text()
    products = [line for line in program.splitlines() if "stablehlo.dot_general" in line]
    assert products
    assert [line for line in products if "[HIGHEST, HIGHEST]" not in line] == []
