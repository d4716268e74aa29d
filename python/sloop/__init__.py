"""Sloop's engine in Python: `Model` for language and speech, and `AutoPolicy` for robots."""

from sloop import _native
from sloop._errors import Error, TooLongError
from sloop._model import Model, Segment, Transcript
from sloop._policy import ActionChunk, AutoPolicy
from sloop._replies import Reply, Settings, ToolCall
from sloop._runner import Runner
from sloop._server import Policy, PolicyServer
from sloop._steps import Call

__version__: str = _native.version
__all__ = [
    "ActionChunk",
    "AutoPolicy",
    "Call",
    "Error",
    "Model",
    "Policy",
    "PolicyServer",
    "Reply",
    "Runner",
    "Segment",
    "Settings",
    "TooLongError",
    "ToolCall",
    "Transcript",
]
