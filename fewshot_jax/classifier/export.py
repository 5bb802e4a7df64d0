"""A fitted classifier as an ONNX model, converted from the functions that it runs itself."""

import functools
import json
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import fewshot_jax
from fewshot_jax.classifier.decision import State
from fewshot_jax.classifier.fitted import Fitted
from fewshot_jax.classifier.labels import as_json
from fewshot_jax.classifier.rule import Rule
from fewshot_jax.errors import UserError

LENGTH = 128


def to_onnx(fitted: Fitted, rule: Rule, length: int = LENGTH) -> Any:
    """An `onnx.ModelProto` in float32, from encoded `inputs` [n, ...] to `probabilities` and `novelty`.

    Texts and clips have this `length` there, which zeros fill.
    """
    try:
        import jax2onnx
        import onnx
    except ImportError as error:
        raise UserError('Exporting needs the onnx extra: pip install ".[onnx]" in the checkout.') from error
    model, outputs = fitted.model, ["probabilities", "novelty"][: 1 + bool(fitted.state.novelty)]
    answer = functools.partial(_answer, fitted, *jax.tree.map(jnp.asarray, (model.variables, fitted.state)))
    sides = (length, *model.encoding.shape[1:]) if model.encoding.is_sequence else model.encoding.shape
    shape = jax.ShapeDtypeStruct(("n", *sides), model.encoding.dtype)
    try:
        converted = jax2onnx.to_onnx(answer, [shape], input_names=["inputs"], output_names=outputs)
        _require_agreement(converted, fitted, sides)
    except Exception as error:  # The converter and the runtime raise many kinds.
        cause = str(error).partition("\n")[0][:200]
        raise UserError(
            f"Cannot export {model.method_name} on {model.path} ({cause}): fit it with auto or lda."
        ) from error
    converted.producer_name, converted.producer_version = "fewshot-jax", fewshot_jax.__version__
    metadata = {
        "classes": as_json(fitted.classes),
        "encoding": model.encoding.record(),
        "multilabel": fitted.multilabel,
        "threshold": rule.threshold,
        "novelty_threshold": fitted.novelty_threshold if fitted.state.novelty else None,
    }
    onnx.helper.set_model_props(converted, {key: json.dumps(value) for key, value in metadata.items()})
    return converted


def _answer(fitted: Fitted, variables: Any, state: State, inputs: jax.Array) -> tuple[jax.Array, ...]:
    if embedding := fitted.decision.embedding:
        inputs = embedding(variables, fitted.model.encoding.to_float(inputs))
    return fitted.decision(state, inputs)[: 1 + bool(state.novelty)]


def _require_agreement(converted: Any, fitted: Fitted, sides: tuple[int, ...]) -> None:
    """Runs both on noise, so that a faulty conversion is never written."""
    import onnxruntime

    encoding = fitted.model.encoding
    inputs: np.ndarray = np.random.default_rng(0).uniform(0, 255, (3, *sides)).astype(encoding.dtype)
    found = onnxruntime.InferenceSession(converted.SerializeToString()).run(None, {"inputs": inputs})
    with jax.default_matmul_precision("highest"):
        expected = jax.jit(functools.partial(_answer, fitted))(fitted.model.variables, fitted.state, inputs)
    if not all(np.allclose(*pair, rtol=0.01, atol=0.01) for pair in zip(found, expected, strict=True)):
        raise ArithmeticError("the converted model answers differently")
