"""A classifier's file: safetensors, with a JSON description in its header. Reading it runs no code."""

import dataclasses
import functools
import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy

from fewshot_jax.classifier.decision import Decision, State, Tuning
from fewshot_jax.classifier.fitted import Fitted
from fewshot_jax.classifier.labels import as_json
from fewshot_jax.classifier.names import Names
from fewshot_jax.classifier.novelty import Novelty, Space
from fewshot_jax.classifier.rule import Rule
from fewshot_jax.classifier.support import Support
from fewshot_jax.errors import UserError
from fewshot_jax.learner import Variables
from fewshot_jax.model import Model
from fewshot_jax.runtime.paths import atomic, user_path
from fewshot_jax.task import Examples
from fewshot_jax.workdir.formats import FORMAT

_KEY = "fewshot_jax"
_PARTS: dict[str, Any] = {"names": Names, "space": Space, "novelty": Novelty, "tuning": Tuning}


def save(path: str | os.PathLike[str], fitted: Fitted, rule: Rule) -> None:
    classes, support, model = fitted.classes.tolist(), fitted.support, fitted.model
    are_bytes, place = isinstance(classes[0], bytes), {label: index for index, label in enumerate(classes)}
    description = model.record() | {
        "classes": as_json(fitted.classes),
        "classes_are_bytes": are_bytes,
        "threshold": float(rule.threshold),
        "unknown": bool(rule.unknown),
        "unlabelled": np.asarray(rule.unlabelled).tolist(),
        "multilabel": fitted.multilabel,
        "uses_names": bool(fitted.uses_names),
        "named": [(place[label], caption) for label, caption in fitted.named.items()],
        "examples": len(fitted.rows),
        "example_classes": [[place[label] for label in each] for each in support.labels],
        "example_names": support.names,
        "example_identities": support.identities,
    }
    learned = _embedding_variables(model, model.variables), fitted.state.adapted
    arrays = {jax.tree_util.keystr(key): leaf for key, leaf in jax.tree.leaves_with_path(learned)}
    for name in _PARTS:
        part = getattr(fitted.state, name)
        arrays |= {f"{name}.{field}": array for field, array in (part._asdict() if part else {}).items()}
    arrays |= {"embeddings": support.embeddings, "rows": fitted.rows, "points": fitted.points}
    content = safetensors.numpy.save(
        {name: np.array(array, order="C") for name, array in arrays.items() if array is not None},
        {_KEY: json.dumps({"format": FORMAT} | description)},
    )
    try:
        with atomic(user_path(path)) as partial:
            partial.write_bytes(content)
    except OSError as error:
        raise UserError(f"Cannot write {path} ({error.strerror}): choose another place.") from error


def load(
    path: str | os.PathLike[str], backbone: str | None = None, trust: str | Sequence[str] = ()
) -> tuple[Fitted, Rule]:
    description, arrays = _read(path)
    model, classes = Model.from_record(description, backbone, trust), np.array(description["classes"])
    classes = np.strings.encode(classes, "latin-1") if description.get("classes_are_bytes") else classes
    labels, count, multilabel = (
        classes.tolist(),
        description["examples"],
        description.get("multilabel", False),
    )
    ways = len(arrays.get("names.shown", classes))
    variables, adapted = _fill(
        jax.eval_shape(functools.partial(_blank, model, multilabel, count, ways)), arrays
    )
    variables = {"statistics": {}} | variables | {"params": {"head": {}} | variables.get("params", {})}
    parts = {
        name: kind(*(arrays[f"{name}.{field}"] for field in kind._fields))
        for name, kind in _PARTS.items()
        if f"{name}.{kind._fields[0]}" in arrays
    }
    support = Support(
        [tuple(labels[index] for index in each) for each in description.get("example_classes", ())],
        description.get("example_names", ()),
        description.get("example_identities", ()),
        arrays.get("embeddings"),
    )
    fitted = Fitted(
        dataclasses.replace(model, path=Path(description["name"]), variables=variables),
        multilabel,
        {labels[index]: caption for index, caption in description.get("named", ())},
        description.get("uses_names", False),
        support,
        classes,
        State(adapted, **parts),
        arrays.get("rows", np.arange(count)),
        arrays.get("points"),
    )
    return fitted, Rule(
        description["threshold"], description.get("unknown", False), description.get("unlabelled")
    )


def _read(path: str | os.PathLike[str]) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    try:
        with safetensors.safe_open(user_path(path), "numpy") as file:
            description = json.loads((file.metadata() or {})[_KEY])
            if description["format"] <= FORMAT:
                return description, {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (OSError, KeyError, ValueError, safetensors.SafetensorError) as error:
        raise UserError(
            f"{path} is not a whole saved classifier: check the path, or save it again."
        ) from error
    raise UserError(f"{path} was written by a newer fewshot-jax: upgrade to open it.")


def _embedding_variables(model: Model, variables: Variables) -> Variables:
    return model.learner.for_testing().inductive().embedding_variables(variables)


def _blank(model: Model, multilabel: bool, count: int, ways: int) -> tuple[Variables, Any]:
    """The variables and the adapted learner that `save` stores, for their shapes."""
    decision, key = Decision.of(model, multilabel), jax.random.key(0)
    variables = model.learner.init(key, task := model.blank_task(count or 2, ways or 2))
    examples, adapted = task.support, None
    if decision.embedding:
        examples = examples.with_inputs(decision.embedding(variables, examples.inputs))
    if multilabel:
        marked = Examples(examples.inputs, jnp.zeros((count, ways), bool), ways=ways)
        adapted = decision.learner.adapt(variables, marked, key)
    elif ways:
        adapted = decision.calibrated.adapt_by_prior(variables, examples, key)
    return _embedding_variables(model, variables), adapted


def _fill(shapes: Any, arrays: dict[str, np.ndarray]) -> Any:
    def stored(key: jax.tree_util.KeyPath, like: jax.ShapeDtypeStruct) -> np.ndarray:
        name = jax.tree_util.keystr(key)
        # Format 1 has a solver's solution alone.
        array = np.array(True) if name.endswith(".converged") else arrays.get(name.replace(".solution", ""))
        array = arrays.get(name, array)
        is_as_long_as_given = ".memory." in name or name.endswith(".names")
        if array is None or (array.shape != like.shape and not is_as_long_as_given):
            raise UserError(f"The saved classifier's {name} does not fit its model: fit it again.")
        return array

    return jax.tree.map_with_path(stored, shapes)
