from __future__ import annotations

import json
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sloop import _native
from sloop._arrays import to_floats, to_frames, to_tokens
from sloop._options import Option, Path, to_keywords, to_word

if TYPE_CHECKING:
    from typing_extensions import Self


class Runner:
    """A robot policy's network alone. Calls from several threads take turns."""

    def __init__(self, model: Path, **options: Option) -> None:
        """Loads a folder or a hub name. The options are the flags of `sloop serve POLICY`."""
        self._policy = _native.Policy(to_word(model), to_keywords(options))
        self._metadata = self._policy.metadata()
        # This also lets a daemon thread's call finish before the interpreter ends.
        self._close = weakref.finalize(self, self._policy.close)

    @property
    def metadata(self) -> dict[str, Any]:
        """The resolved contract, as a server's first message states it."""
        return json.loads(self._metadata)

    def run(
        self,
        frames: Iterable[ArrayLike],
        tokens: ArrayLike,
        noise: ArrayLike | None = None,
        *,
        state: ArrayLike = (),
    ) -> NDArray[np.float32]:
        """Gives normalised actions, with the network's padding.

        A frame is [height, width, 3] at the network's size: uint8, or floats with 0 for black and
        1 for white. The state is normalised, and unread where the tokens hold it.
        """
        return self._run(frames, tokens, noise, state, None)[0]

    def close(self) -> None:
        """Frees the network's memory now."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _run(
        self,
        frames: Iterable[ArrayLike],
        tokens: ArrayLike,
        noise: ArrayLike | None,
        state: ArrayLike,
        steering: _native.Steering | None,
    ) -> tuple[NDArray[np.float32], dict[str, Any]]:
        """Also gives the fields that the network adds to a reply."""
        return self._policy.run(
            to_frames(frames),
            to_tokens(tokens),
            to_floats("the state", state, np.float64),
            None if noise is None else to_floats("the noise", noise, np.float32),
            steering,
        )
