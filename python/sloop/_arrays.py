"""Whatever a caller holds, as the arrays that the engine takes."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sloop import _native
from sloop._errors import Error

_Float = TypeVar("_Float", np.float32, np.float64)
_MOST_DEPTH = 16  # As in a message to the server.


def _numbers(name: str, values: ArrayLike) -> NDArray[Any]:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf":
        raise Error(f"{name} must be numbers, not {array.dtype}")
    return array


def to_floats(name: str, values: ArrayLike, dtype: type[_Float]) -> NDArray[_Float]:
    with np.errstate(over="ignore"):
        array = np.require(_numbers(name, values), dtype, ["C", "A"])
    if not np.isfinite(array).all():
        raise Error(f"{name} must be finite")
    return array


def to_tokens(values: ArrayLike) -> NDArray[np.int32]:
    array = _numbers("the tokens", values)
    is_whole = array.dtype.kind in "iu" or array.size == 0
    if array.ndim != 1 or not is_whole or (array != array.astype(np.int32)).any():
        raise Error("the tokens must be one list of ids")
    return np.require(array, np.int32, ["C", "A"])


def to_frames(frames: Iterable[ArrayLike]) -> list[NDArray[Any]]:
    arrays = (_numbers("a frame", frame) for frame in frames)
    return [
        np.require(array, np.float32 if array.dtype.kind == "f" else None, ["C", "A"])
        for array in arrays
    ]


def _to_field(value: Any) -> Any:
    """An array or a text. What is neither stays as it is, since the policy may not read it."""
    if isinstance(value, str | bytes):
        return value
    try:
        array = np.asarray(value, order="C")
    except (ValueError, TypeError, RuntimeError):
        return value
    if array.dtype.kind in "US" and array.size == 1:
        return array.item()
    if array.dtype.kind not in "biuf" or array.itemsize > 8:
        return value
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def flatten(observation: Mapping[str, Any], prefix: str = "", depth: int = 1) -> dict[str, Any]:
    """Joins the keys of nested maps with "/", and leaves out what is None."""
    if not isinstance(observation, Mapping):
        raise TypeError(f"an observation must be a mapping, not {type(observation).__name__}")
    if depth > _MOST_DEPTH:
        raise Error(f"an observation may be nested {_MOST_DEPTH} deep")
    flat: dict[str, Any] = {}
    for name, value in observation.items():
        key = prefix + (name.decode(errors="replace") if isinstance(name, bytes) else str(name))
        if isinstance(value, Mapping):
            fields = flatten(value, f"{key}/", depth + 1)
        else:
            fields = {} if value is None else {key: _to_field(value)}
        if repeated := flat.keys() & fields.keys():
            raise Error(f'the observation has "{min(repeated)}" twice')
        flat |= fields
    return flat


def to_observation(observation: Mapping[str, Any]) -> _native.Observation:
    """It copies no array that flatten() has made."""
    fields: dict[bytes, NDArray[Any] | bytes | str] = {}
    for name, value in flatten(observation).items():
        key = name.encode(errors="surrogatepass")
        if isinstance(value, str):
            fields[key] = value.encode(errors="surrogatepass")
        elif isinstance(value, np.ndarray):
            is_readable = value.dtype.kind in "biuf" and value.itemsize <= 8
            fields[key] = value if is_readable else f"an array of type {value.dtype.str}"
        elif isinstance(value, bytes):
            fields[key] = value
        else:
            fields[key] = f"a {type(value).__name__} that NumPy cannot read as numbers"
    return _native.Observation(fields)
