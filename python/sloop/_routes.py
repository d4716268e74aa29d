"""Calls to the routes of `sloop serve`, in this process. So both give the same results."""

import json
import secrets
import weakref
from collections.abc import Generator, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from sloop import _native
from sloop._errors import Error, TooLongError
from sloop._options import Option, to_keywords, to_word

_MOST_BODY_BYTES = 256 << 20  # What the routes let wait to be read.
_JSON = "application/json"


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    raise TypeError(f"a {type(value).__name__} cannot be part of a request")


def _encode(fields: Mapping[str, Any]) -> bytes:
    given = {name: value for name, value in fields.items() if value is not None}
    try:
        return json.dumps(given, default=_plain, allow_nan=False, ensure_ascii=False).encode()
    except ValueError as error:
        raise Error(f"the request is not valid: {error}") from None


def _decode(text: bytes) -> Any:
    answer = json.loads(text)
    if error := answer.get("error"):
        kind = TooLongError if error["code"] == "context_length_exceeded" else Error
        raise kind(error["message"])
    return answer


class Routes:
    def __init__(self, model: object, options: Mapping[str, Option]) -> None:
        self._service = _native.Service(to_word(model), to_keywords(options))
        self.task = self._service.task
        # This also stops the engine's threads before the interpreter ends.
        self.close = weakref.finalize(self, self._service.close)

    def post(self, path: str, fields: Mapping[str, Any]) -> Any:
        return self._whole(path, _JSON, _encode(fields))

    def upload(self, path: str, file: bytes, fields: Mapping[str, object]) -> Any:
        parts = {name: str(value).encode() for name, value in fields.items() if value is not None}
        boundary = secrets.token_hex(16)
        body = []
        for name, value in (parts | {"file": file}).items():
            head = f'--{boundary}\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n'
            body += [head.encode(), value, b"\r\n"]
        body.append(f"--{boundary}--\r\n".encode())
        return self._whole(path, f"multipart/form-data; boundary={boundary}", b"".join(body))

    def events(self, path: str, fields: Mapping[str, Any]) -> Generator[Any, None, None]:
        with closing(self._pieces(path, _JSON, _encode({**fields, "stream": True}))) as pieces:
            # A piece is always whole events.
            for piece in pieces:
                for event in piece.split(b"\n\n")[:-1]:
                    if event != b"data: [DONE]":
                        yield _decode(event.removeprefix(b"data: "))

    def _whole(self, path: str, content_type: str, body: bytes) -> Any:
        return _decode(b"".join(self._pieces(path, content_type, body)))

    def _pieces(self, path: str, content_type: str, body: bytes) -> Generator[bytes, None, None]:
        if len(body) > _MOST_BODY_BYTES:
            raise Error(f"a request may have {_MOST_BODY_BYTES >> 20} MiB, not {len(body) >> 20}")
        call = self._service.post(path, content_type, body)
        try:
            is_last = False
            while not is_last:
                status, piece, is_last = call.read()
                if status != 200:
                    _decode(piece)
                yield piece
        finally:
            call.abandon()
