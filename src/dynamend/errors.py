"""The one error that is the user's to fix."""


class InputError(ValueError):
    """Input that cannot be used. The message names the file or variable, the cause and the remedy."""
