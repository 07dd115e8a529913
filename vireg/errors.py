"""The one exception that users are meant to see, and the one other that is no fault of vireg's."""


def visible(text: str) -> str:
    """Text on one line, with control characters spelled out."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


class InputError(ValueError):
    """Bad input. The message, of one line, names the cause and, where there is one, the remedy.

    `key` is the argument or config key at fault, so that the config reader can add the file and the line.
    """

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(visible(message))
        self.key = key


# How pandas, the loader of libraries, the threads and C++ say it.
SHORTAGES = ("out of memory", "cannot allocate memory", "failed to map segment", "can't start new thread", "bad_alloc")


def lacks_memory(error: BaseException | None) -> bool:
    """Whether the error, or one that led to it, comes of memory running out."""
    if error is None:
        return False
    said = any(words in str(error).lower() for words in SHORTAGES)
    return isinstance(error, MemoryError) or said or lacks_memory(error.__context__)
