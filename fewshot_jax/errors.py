"""The one exception that commands show without a traceback."""


class UserError(ValueError):
    """A mistake in the user's input. Its message is one line that names the cause and the remedy."""
