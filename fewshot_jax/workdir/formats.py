"""The versions of a model's record, which workdirs and saved classifiers both hold."""

from collections.abc import Mapping
from typing import Any

from fewshot_jax import targets
from fewshot_jax.data.dataset import Format
from fewshot_jax.data.loading import encoding_from_record

FORMAT = 2


def format_record(of: Format) -> dict[str, Any]:
    """The part of a record that says what the inputs and targets are."""
    return {"preprocessing": of.encoding.record(), "target": of.target.record()}


def read_format(record: Mapping[str, Any]) -> Format:
    """The inverse of `format_record`, for a record of any version."""
    record = record if "target" in record else _from_first_version(record["preprocessing"])
    return Format(encoding_from_record(record["preprocessing"]), targets.from_record(record["target"]))


def _from_first_version(stored: Mapping[str, Any]) -> dict[str, Any]:
    """It had pictures with classes, scaled by all 16 bits, or rows with real targets."""
    if "input_mean" not in stored:
        return {
            "preprocessing": {"kind": "images", "least_bits": 16, **stored},
            "target": {"kind": "classes"},
        }
    return {
        "preprocessing": {"kind": "rows", "mean": stored["input_mean"], "scale": stored["input_scale"]},
        "target": {"kind": "real values", "mean": stored["target_mean"], "scale": stored["target_scale"]},
    }
