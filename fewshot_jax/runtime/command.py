"""What every command shares: flags, logging, and one line for a user's mistake."""

import logging
import sys
import textwrap
import warnings
from collections.abc import Callable
from types import ModuleType

from absl import app, flags
from absl import logging as absl_logging
from tqdm.contrib.logging import logging_redirect_tqdm

from fewshot_jax.errors import UserError


def own_flags(module: ModuleType) -> list[flags.Flag]:
    """Those that a command's module defines or adopts."""
    return flags.FLAGS.get_key_flags_for_module(sys.argv[0] if module.__name__ == "__main__" else module)


def flag_help(module: ModuleType) -> str:
    def described(flag: flags.Flag) -> str:
        default = f" (default: {flag.default_as_str})" if flag.default not in (None, "", []) else ""
        return textwrap.fill(
            f"--{flag.name}: {flag.help}{default}", 100, initial_indent="  ", subsequent_indent=" " * 6
        )

    return "\n".join(map(described, own_flags(module)))


def run(main: Callable[[list[str]], None], *, takes_overrides: bool = False) -> None:
    """Parses the flags and calls `main`. With `takes_overrides`, it gets those that no module defines."""

    def parse(argv: list[str]) -> list[str]:
        if {"--help", "-h"} & set(argv):
            module = sys.modules[main.__module__]
            print(module.__doc__, flag_help(module), sep="\n")
            sys.exit()
        try:
            rest = flags.FLAGS(argv, known_only=takes_overrides)
        except flags.Error as error:
            raise UserError(f"{' '.join(str(error).split())} (see --help)") from error
        if rest[1:] and not takes_overrides:
            raise UserError(f"{rest[1]!r} is not a flag: write --name=value (see --help).")
        return rest

    def quietly(argv: list[str]) -> None:
        if not flags.FLAGS["verbosity"].present:
            absl_logging.set_verbosity(absl_logging.WARNING)  # Orbax and JAX say a lot at INFO.
        main(argv)

    warnings.filterwarnings("ignore", "Image size")  # Pillow warns at half the limit that we state.
    loggers = [logging.getLogger(package) for package in ("fewshot_jax", "experiments", "data_prep")]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(logging.StreamHandler())
        logger.propagate = False
    try:
        with logging_redirect_tqdm(loggers):
            app.run(quietly, flags_parser=parse)
    except UserError as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit("Interrupted.")
    except (MemoryError, RuntimeError) as error:
        if not isinstance(error, MemoryError) and "out of memory" not in str(error).lower():
            raise
        sys.exit(
            "error: Out of memory: use fewer ways, shots, queries or inner steps, smaller inputs, fewer "
            "model.filters or train.seeds, or train.batching=loop."
        )
