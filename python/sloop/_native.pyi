"""The module that python/native builds."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

version: str

class Call:
    def read(self) -> tuple[int, bytes, bool]: ...
    def abandon(self) -> None: ...

class Service:
    def __init__(self, model: bytes, keywords: Sequence[tuple[str, bytes]], /) -> None: ...
    @property
    def task(self) -> Literal["chat", "embed", "rerank", "decide", "transcribe"]: ...
    def post(self, path: str, content_type: str, body: bytes, /) -> Call: ...
    def close(self) -> None: ...

class Observation:
    def __init__(self, fields: dict[bytes, NDArray[Any] | bytes | str], /) -> None: ...

class Episode: ...
class Steering: ...

class Policy:
    def __init__(self, model: bytes, keywords: Sequence[tuple[str, bytes]], /) -> None: ...
    def close(self) -> None: ...
    def metadata(self) -> bytes: ...
    def begin_episode(self) -> Episode: ...
    def read_state(self, seen: Observation, /) -> NDArray[np.float64]: ...
    def normalize_state(self, state: NDArray[np.float64], /) -> NDArray[np.float64]: ...
    def read_frames(self, seen: Observation, /) -> list[NDArray[Any]]: ...
    def write_prompt(
        self,
        seen: Observation,
        frames: Sequence[NDArray[Any]],
        normalized_state: NDArray[np.float64],
        /,
    ) -> tuple[NDArray[np.int32], int]: ...
    def start_flow(
        self, seen: Observation, state: NDArray[np.float64], episode: Episode, /
    ) -> tuple[NDArray[np.float32] | None, Steering]: ...
    def run(
        self,
        frames: Sequence[NDArray[Any]],
        tokens: NDArray[np.int32],
        normalized_state: NDArray[np.float64],
        noise: NDArray[np.float32] | None,
        steering: Steering | None,
        /,
    ) -> tuple[NDArray[np.float32], dict[str, Any]]: ...
    def restore_actions(
        self, normalized: NDArray[np.float32], state: NDArray[np.float64], /
    ) -> NDArray[np.float32]: ...
    def remember(
        self,
        seen: Observation,
        state: NDArray[np.float64],
        normalized: NDArray[np.float32],
        episode: Episode,
        /,
    ) -> None: ...

class PolicyServer:
    def __init__(
        self,
        host: str,
        port: int,
        timeout_seconds: int,
        api_key: str,
        origins: Sequence[str],
        hosts: Sequence[str],
        /,
    ) -> None: ...
    @property
    def port(self) -> int: ...
    @property
    def is_loopback(self) -> bool: ...
    def run(
        self,
        metadata: bytes,
        open: Callable[[], Callable[[bytes], tuple[bytes, bool]]],
        on_listening: Callable[[], None],
        /,
    ) -> None: ...
    def stop(self) -> None: ...
