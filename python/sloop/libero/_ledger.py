"""An evaluation's file: a line of settings, and then a line for each finished episode."""

import codecs
import fcntl
import json
import math
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from sloop import Error

_FORMAT = "sloop-libero-ledger"
_VERSION = 1
_MOST_BYTES = 256 << 20
# How the lines that this writes begin. One that ends early was torn by a crash.
_OPENINGS = (b'{"format": "' + _FORMAT.encode(), b'{"task": ')


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0


def _are_times(values: object) -> bool:
    return isinstance(values, list) and all(
        type(value) in (int, float) and 0 <= value < math.inf for value in values
    )


@dataclass(frozen=True)
class Episode:
    task: int
    trial: int
    prompt: str
    success: bool
    steps: int
    call_ms: list[float]  # Of each call to the policy, as the robot sees it.
    network_ms: list[float]  # Of those whose reply said.

    def __post_init__(self) -> None:
        has_counts = all(map(_is_count, (self.task, self.trial, self.steps)))
        has_times = _are_times(self.call_ms) and _are_times(self.network_ms)
        has_outcome = isinstance(self.prompt, str) and isinstance(self.success, bool)
        if not (has_counts and has_times and has_outcome):
            raise TypeError("a field of the episode has the wrong type")


def _parse(line: bytes) -> Any:
    try:
        return json.loads(line.decode())
    except (ValueError, RecursionError):
        return None


def _is_torn(line: bytes) -> bool:
    is_ours = any(line[: len(opening)] == opening[: len(line)] for opening in _OPENINGS)
    return is_ours and not line.endswith(b"\n") and _parse(line) is None


def _differences(old: Any, new: Any, name: str) -> list[str]:
    if isinstance(old, dict) and isinstance(new, dict):
        return [text for key in old | new for text in _differences(old.get(key), new.get(key), key)]
    was, now = json.dumps(old), json.dumps(new)
    return [] if was == now else [f"{name} was {was:.200} and is {now:.200}"]


class Ledger:
    """It is locked while it is open. A file that is something else is left as it is."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_file():
            raise Error(f"{path} must be a regular file, since an evaluation resumes from it")
        self._path = path
        self._file = path.open("a+b")
        self._settings: dict[str, Any] | None = None
        self.episodes: dict[tuple[int, int], Episode] = {}
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._read()
        except BaseException as error:
            self.close()
            if isinstance(error, BlockingIOError):
                raise Error(f"another evaluation is writing {path}") from None
            raise

    def begin(self, settings: dict[str, Any]) -> None:
        """Refuses to mix episodes that were run in different ways."""
        plain = json.loads(json.dumps(settings, default=_plain))
        if not self.episodes:
            self._file.truncate(0)
            self._append({"format": _FORMAT, "version": _VERSION, "settings": plain})
        elif differences := _differences(self._settings, plain, "settings"):
            raise Error(
                f"{self._path} is of another evaluation: {'; '.join(differences)}; "
                "choose another --ledger"
            )

    def add(self, episode: Episode) -> None:
        self._append(asdict(episode))
        self.episodes[episode.task, episode.trial] = episode

    def close(self) -> None:
        self._file.close()

    def _append(self, record: dict[str, Any]) -> None:
        self._file.write(json.dumps(record).encode() + b"\n")
        self._file.flush()
        os.fsync(self._file.fileno())

    def _read(self) -> None:
        self._file.seek(0)
        content = self._file.read(_MOST_BYTES + 1)
        if len(content) > _MOST_BYTES:
            raise Error(f"{self._path} is larger than the limit of {_MOST_BYTES >> 20} MiB")
        lines = content.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)
        torn = lines.pop() if lines and _is_torn(lines[-1]) else b""
        for number, line in enumerate(lines, start=1):
            if line.strip():
                self._read_line(number, _parse(line))
        if torn:
            self._file.truncate(len(content) - len(torn))
        elif lines and not content.endswith(b"\n"):
            self._file.write(b"\n")

    def _read_line(self, number: int, record: Any) -> None:
        if self._settings is None:
            self._read_settings(record)
            return
        try:
            episode = Episode(**record)
        except TypeError:
            raise Error(f"line {number} of {self._path} is not an episode") from None
        if self.episodes.setdefault((episode.task, episode.trial), episode) is not episode:
            raise Error(f"line {number} of {self._path} repeats an episode")

    def _read_settings(self, record: Any) -> None:
        if not isinstance(record, dict) or record.get("format") != _FORMAT:
            raise Error(f"{self._path} is not a ledger; choose another --ledger")
        if record.get("version") != _VERSION:
            raise Error(
                f"{self._path} has version {record.get('version')}, and this Sloop reads {_VERSION}"
            )
        self._settings = record.get("settings") or {}


def _plain(value: Any) -> Any:
    """A server's metadata may hold arrays and bytes."""
    return value.tolist() if hasattr(value, "tolist") else repr(value)
