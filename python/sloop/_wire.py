"""OpenPI's messages: msgpack, in which a NumPy value is a map with binary keys."""

from collections.abc import Mapping
from typing import Any

import msgpack
import numpy as np

from sloop._errors import Error

# Truth values, numbers and texts. An array of objects would be pointers from the network.
_KINDS = "biufSU"


def _checked(name: Any) -> np.dtype[Any]:
    dtype: np.dtype[Any] = np.dtype(name)
    if dtype.kind not in _KINDS:
        raise Error(f"OpenPI's protocol carries no arrays of type {dtype}")
    return dtype


def _pack_other(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, np.generic):
        return {b"__npgeneric__": True, b"data": value.item(), b"dtype": _checked(value.dtype).str}
    if not hasattr(value, "__array__"):
        raise Error(f"OpenPI's protocol carries no {type(value).__name__}")
    array = np.asarray(value)
    return {
        b"__ndarray__": True,
        b"dtype": _checked(array.dtype).str,
        b"shape": array.shape,
        b"data": array.tobytes(),
    }


def _unpack_map(entries: dict[Any, Any]) -> Any:
    if b"__ndarray__" in entries:
        values = np.frombuffer(entries[b"data"], _checked(entries[b"dtype"]))
        # A copy, since a policy may write to it.
        return values.reshape(entries[b"shape"]).copy()
    if b"__npgeneric__" in entries:
        dtype, value = _checked(entries[b"dtype"]), entries[b"data"]
        # NumPy would take a number for the length of a text to allocate.
        if isinstance(value, str | bytes) != (dtype.kind in "SU"):
            raise Error(f"a {type(value).__name__} is no scalar of type {dtype}")
        return dtype.type(value)
    return entries


def pack(message: Mapping[str, Any]) -> bytes:
    return msgpack.packb(message, default=_pack_other)


def unpack(message: bytes) -> Any:
    return msgpack.unpackb(message, object_hook=_unpack_map)
