"""The one exception that commands show without a traceback."""

from collections.abc import Collection


class UserError(ValueError):
    """A mistake in the user's input. Its message is one line that names the cause and the remedy."""


class UnknownChoice(UserError):
    choices: Collection[str]


def require_choice(what: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        error = UnknownChoice(f"Unknown {what} {value!r}: choose from {', '.join(choices)}.")
        error.choices = choices
        raise error


def require_positive(part: object, *attributes: str) -> None:
    for name in attributes:
        if not (value := getattr(part, name)) > 0:
            raise UserError(f"{type(part).__name__}'s {name} is {value}, but must be above 0.")
