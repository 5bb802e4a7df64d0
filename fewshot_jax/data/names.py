"""Classes' names, as a language model reads them."""

import functools
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fewshot_jax.data.sequences import stacked
from fewshot_jax.errors import UserError
from fewshot_jax.nets import tokeniser
from fewshot_jax.targets import Names, Target


def words(label: Any) -> str:
    """`Barn Swallow` for `012.Barn_Swallow`, `2 stars` for `2_stars`, `toucan` for `n01843383`."""
    name = label.decode("latin-1") if isinstance(label, bytes) else str(label)
    name = re.sub(r"^\d+\.(?=[^\W\d])", "", _wordnet().get(name, name))
    return " ".join(name.replace("_", " ").split())


def spelt(target: Target, labels: Sequence[Any]) -> np.ndarray | None:
    """int32 [labels, length], if the target has names. No two may have the same tokens."""
    if not isinstance(target, Names):
        return None
    found: dict[tuple[int, ...], Any] = {}
    spellings = {}
    for label in dict.fromkeys(labels):
        tokens = tokeniser.plain_ids(target.vocabulary, target.template.format(words(label)))
        if not 0 < len(tokens) <= target.longest:
            raise UserError(
                f"The label {str(label)[:60]!r} has {len(tokens)} tokens: give it from 1 to {target.longest}."
            )
        if (other := found.setdefault(tuple(tokens), label)) != label:
            raise UserError(f"This model cannot tell the label {label!r} from {other!r}: rename one.")
        spellings[label] = np.array(tokens, np.int32)
    return stacked([spellings[label] for label in labels])


@functools.cache
def _wordnet() -> dict[str, str]:
    return json.loads((Path(__file__).parent / "images/bundled/wordnet.json").read_bytes())
