"""Reads a pickle of arrays without running code from it."""

import collections
import pickle
from typing import IO, Any

import numpy as np

from fewshot_jax.errors import UserError


def _dtype(code: str, *_: object) -> np.dtype:
    if np.dtype(code).kind not in "biuf":
        raise pickle.UnpicklingError(f"it holds an array of {np.dtype(code)}")
    return np.dtype(code, copy=True)


# Stand-ins for the few callables that pickled arrays refer to. The file fills in the empty array.
_STAND_INS: dict[str, Any] = {
    "numpy.ndarray": None,
    "numpy.dtype": _dtype,
    "numpy.core.multiarray._reconstruct": lambda *_: np.empty(0, np.uint8),
    "numpy.core.multiarray.scalar": lambda dtype, data: np.frombuffer(_as_bytes(data), dtype)[0],
    "numpy.core.numeric._frombuffer": (
        lambda data, dtype, shape, order: np.frombuffer(data, dtype).reshape(shape, order=order)
    ),
    "_codecs.encode": lambda text, _: _as_bytes(text),
    "collections.OrderedDict": collections.OrderedDict,
}


def _as_bytes(data: str | bytes) -> bytes:
    return data.encode("latin1") if isinstance(data, str) else data


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = f"{module}.{name}".replace("numpy._core", "numpy.core")
        if key not in _STAND_INS:
            raise pickle.UnpicklingError(f"it would run {key!r}")
        return _STAND_INS[key]


def load_arrays(file: IO[bytes], name: str) -> dict[str, Any]:
    """Returns a pickled dictionary, with its keys as text."""
    try:
        return text_keys(_ArrayUnpickler(file, encoding="latin1").load())
    except (pickle.UnpicklingError, EOFError, ValueError, TypeError, AttributeError) as error:
        cause = " ".join(str(error).split())
        raise UserError(f"{name} is not a whole pickle of plain arrays ({cause}); get it again.") from error


def text_keys(dictionary: dict[Any, Any]) -> dict[str, Any]:
    return {key.decode() if isinstance(key, bytes) else key: value for key, value in dictionary.items()}
