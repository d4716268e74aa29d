"""A policy behind any server that speaks OpenPI's protocol."""

import os
from collections.abc import Mapping
from typing import Any

from websockets.exceptions import WebSocketException
from websockets.sync.client import connect

from sloop import Error, _wire

_MOST_MESSAGE_BYTES = 128 << 20


class RemotePolicy:
    def __init__(self, url: str) -> None:
        self._url = url
        key = os.environ.get("SLOOP_API_KEY")
        try:
            self._socket = connect(
                url,
                additional_headers={"Authorization": f"Api-Key {key}"} if key else None,
                compression=None,
                max_size=_MOST_MESSAGE_BYTES,
                ping_interval=None,  # openpi's server answers none while it compiles its model.
                proxy=None,
            )
        except (OSError, ValueError, WebSocketException) as error:
            raise Error(f"cannot connect to {url}: {error}") from None
        try:
            self.metadata = self._exchange(None)
        except BaseException:
            self.close()
            raise

    def infer(self, observation: Mapping[str, Any]) -> dict[str, Any]:
        return self._exchange(_wire.pack(observation))

    def close(self) -> None:
        self._socket.close()

    def _exchange(self, message: bytes | None) -> dict[str, Any]:
        try:
            if message is not None:
                self._socket.send(message)
            answer = self._socket.recv()
        except (OSError, WebSocketException) as error:
            raise Error(f"lost {self._url}: {error}") from None
        if isinstance(answer, str):
            raise Error(f"{self._url} refused the observation: {answer}")
        try:
            return dict(_wire.unpack(answer))
        except (ValueError, TypeError, KeyError) as error:
            raise Error(f"{self._url} does not speak OpenPI's protocol: {error}") from None
