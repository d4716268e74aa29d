import logging
import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from sloop import _native, _wire
from sloop._errors import Error

_log = logging.getLogger("sloop")


class Policy(Protocol):
    """Whatever answers an observation with a mapping that has "actions".

    It may also have `metadata`, `reset()`, and `new_session()`, which gives each connection a
    policy with its own memory of earlier calls.
    """

    def infer(self, observation: dict[str, Any], /) -> Mapping[str, Any]: ...


def _is_finite(actions: Any) -> bool:
    """Some policies give an array for each group of joints."""
    if isinstance(actions, Mapping):
        return all(map(_is_finite, actions.values()))
    return bool(np.isfinite(np.asarray(actions)).all())


class _Connection:
    def __init__(self, policy: Policy) -> None:
        self._shared = policy
        self._own: Policy | None = None
        self._previous_ms: float | None = None

    def __call__(self, message: bytes) -> tuple[bytes, bool]:
        """Gives the reply, and whether it tells of a failure."""
        try:
            return self._answer(message), False
        except Error as error:
            reason = str(error)
        except Exception as error:
            # The traceback is for the server's owner alone.
            _log.exception("a call failed")
            reason = f"{type(error).__name__}: {error}"
        return reason.encode(errors="replace"), True

    def _answer(self, message: bytes) -> bytes:
        start = time.perf_counter()
        observation = _wire.unpack(message)
        if self._own is None:
            self._own = getattr(self._shared, "new_session", lambda: self._shared)()
        # OpenPI's client sends nothing on reset(), so an observation has to say it.
        if observation.get("reset") and hasattr(self._own, "reset"):
            self._own.reset()
        reply = dict(self._own.infer(observation))
        if not _is_finite(reply.get("actions", ())):
            raise Error("the policy gave actions that are not finite")
        timing = {"infer_ms": 1000 * (time.perf_counter() - start)}
        if self._previous_ms is not None:
            timing["prev_total_ms"] = self._previous_ms
        packed = _wire.pack(reply | {"server_timing": timing})
        self._previous_ms = 1000 * (time.perf_counter() - start)
        return packed


class PolicyServer:
    """Speaks OpenPI's protocol for any policy, with the rules and limits of `sloop serve`."""

    def __init__(
        self,
        policy: Policy,
        host: str = "127.0.0.1",
        port: int = 8000,
        *,
        api_key: str | None = None,
        allow_origin: Sequence[str] = (),
        allow_host: Sequence[str] = (),
        client_timeout_seconds: int = 60,
    ) -> None:
        """Takes the address. Port 0 is any that is free, and the usual key is $SLOOP_API_KEY."""
        if not callable(getattr(policy, "infer", None)):
            raise TypeError(f"a policy needs infer(), and a {type(policy).__name__} has none")
        if not 0 <= port <= 65535:
            raise Error(f"port must be from 0 to 65535, not {port}")
        if not 1 <= client_timeout_seconds <= 24 * 60 * 60:
            raise Error(f"client_timeout_seconds must be 1 to 86400, not {client_timeout_seconds}")
        key = os.environ.get("SLOOP_API_KEY", "") if api_key is None else api_key
        origins, hosts = ([it] if isinstance(it, str) else it for it in (allow_origin, allow_host))
        self._policy = policy
        self._host = f"[{host}]" if ":" in host else host
        self._server = _native.PolicyServer(host, port, client_timeout_seconds, key, origins, hosts)
        if not key and not self._server.is_loopback:
            _log.warning("anyone who can reach %s can use the policy; set SLOOP_API_KEY", self.url)

    @property
    def port(self) -> int:
        return self._server.port

    @property
    def url(self) -> str:
        return f"ws://{self._host}:{self.port}"

    def serve_forever(self, on_listening: Callable[[], object] = lambda: None) -> None:
        """Answers on this thread, one call at a time, until stop() or Ctrl-C. It runs once."""

        def announce() -> None:
            _log.info("listening on %s", self.url)
            on_listening()

        metadata = _wire.pack(getattr(self._policy, "metadata", None) or {})
        self._server.run(metadata, lambda: _Connection(self._policy), announce)

    def stop(self) -> None:
        """Makes serve_forever() return after the call that is under way. Any thread may call it."""
        self._server.stop()
