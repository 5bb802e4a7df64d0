"""The machine: its devices, its files and the settings of a process."""

from fewshot_jax.runtime.process import tune_process

__all__ = ["tune_process"]
