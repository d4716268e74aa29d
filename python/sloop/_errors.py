class Error(Exception):
    """A refusal or a failure of the engine's. The message names the cause."""

    __module__ = "sloop"


class TooLongError(Error):
    """A prompt or an input has more tokens than the model's context."""

    __module__ = "sloop"
