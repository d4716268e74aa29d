"""What a policy does before and after its network, unless its user says otherwise."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sloop import _native
from sloop._arrays import to_floats, to_frames, to_observation


@dataclass(slots=True, eq=False)
class Call:
    """One call to a policy. Each step reads the earlier fields, and fills in its own."""

    _policy: _native.Policy = field(repr=False)
    _episode: _native.Episode = field(repr=False)
    observation: dict[str, Any]  # A flat copy, whose arrays may still be the caller's.
    state: NDArray[np.float64] = field(default_factory=lambda: np.empty(0, np.float64))
    normalized_state: NDArray[np.float64] = field(default_factory=lambda: np.empty(0, np.float64))
    frames: list[NDArray[Any]] = field(default_factory=list)
    tokens: NDArray[np.int32] = field(default_factory=lambda: np.empty(0, np.int32))
    noise: NDArray[np.float32] | None = None
    normalized_actions: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    actions: NDArray[np.float32] = field(default_factory=lambda: np.empty(0, np.float32))
    _dropped_tokens: int = field(default=0, repr=False)
    _steering: _native.Steering | None = field(default=None, repr=False)


Step = Callable[[Call], None]


def checked_state(call: Call) -> NDArray[np.float64]:
    return to_floats("the state", call.state, np.float64)


def _adapt(call: Call) -> None:
    """The place to rename keys or change units."""


def _read_state(call: Call) -> None:
    call.state = call._policy.read_state(to_observation(call.observation))


def _normalize(call: Call) -> None:
    call.normalized_state = call._policy.normalize_state(checked_state(call))


def _resize(call: Call) -> None:
    call.frames = call._policy.read_frames(to_observation(call.observation))


def _tokenize(call: Call) -> None:
    call.tokens, call._dropped_tokens = call._policy.write_prompt(
        to_observation(call.observation),
        to_frames(call.frames),
        to_floats("the normalised state", call.normalized_state, np.float64),
    )


def _draw_noise(call: Call) -> None:
    call.noise, call._steering = call._policy.start_flow(
        to_observation(call.observation), checked_state(call), call._episode
    )


def _unnormalize(call: Call) -> None:
    normalized = to_floats("the normalised actions", call.normalized_actions, np.float32)
    call.actions = call._policy.restore_actions(normalized, checked_state(call))


BEFORE: dict[str, Step] = {
    "adapt": _adapt,
    "state": _read_state,
    "normalize": _normalize,
    "resize": _resize,
    "tokenize": _tokenize,
    "noise": _draw_noise,
}
AFTER: dict[str, Step] = {"unnormalize": _unnormalize}
