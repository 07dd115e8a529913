"""The one exception that users are meant to see."""


class InputError(ValueError):
    """Bad input. The message names the cause and, where there is one, the remedy.

    `key` is the argument or config key at fault, so that the config reader can add the file and the line.
    """

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key
