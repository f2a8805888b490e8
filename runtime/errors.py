"""The exception for invalid user input, as opposed to internal errors."""


class SeldetError(ValueError):
    """Invalid input. The message is one line that names the file or value, and the cause."""
