"""Keyword arguments, as the flags of `sloop serve` that they stand for."""

import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sloop._errors import Error

Path = str | os.PathLike[str]
Option = bool | int | float | Path | Sequence[str] | Sequence[int] | Mapping[str, Any] | None


def _as_text(value: object) -> str:
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, Mapping):
        return json.dumps(dict(value))
    if isinstance(value, Sequence) and not isinstance(value, str):
        return ",".join(map(str, value)) or "none"
    return str(value)


def to_word(value: object) -> bytes:
    """As it would stand on a command line."""
    word = os.fsencode(_as_text(value))
    if b"\0" in word:
        raise Error(f"{value!r} holds a null character")
    return word


def to_keywords(options: Mapping[str, Option]) -> list[tuple[str, bytes]]:
    return [(name, to_word(value)) for name, value in options.items() if value is not None]
