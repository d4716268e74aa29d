import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from sloop._options import Option
from sloop.libero._simulator import SUITE_STEPS


def _number(least: int, most: int) -> Callable[[str], int]:
    def read(text: str) -> int:
        if not re.fullmatch("[0-9]{1,20}", text) or not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(
                f'must be a whole number from {least} to {most}, not "{text}"'
            )
        return int(text)

    return read


def _tasks(text: str) -> list[int]:
    tasks: set[int] = set()
    for word in text.split(","):
        span = re.fullmatch(r"\s*([0-9]{1,3})(?:-([0-9]{1,3}))?\s*", word)
        if not span or int(span[2] or span[1]) < int(span[1]):
            raise argparse.ArgumentTypeError(f'must be like 0,3,5-7, not "{text}"')
        tasks.update(range(int(span[1]), int(span[2] or span[1]) + 1))
    return sorted(tasks)


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m sloop.libero",
        description="Runs a policy on LIBERO's tasks. Run it again to resume.",
        epilog="With --policy, any other flag is one of `sloop serve POLICY`.",
        allow_abbrev=False,
    )
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--policy", metavar="MODEL", help="a folder or a hub name, to run here")
    source.add_argument("--server", metavar="URL", help="or a server, such as ws://localhost:8000")
    add = parser.add_argument
    add("--suite", required=True, type=str.lower, choices=list(SUITE_STEPS))
    add("--ledger", required=True, type=Path, metavar="FILE", help="gets each finished episode")
    add("--tasks", type=_tasks, metavar="0,3,5-7", help="counted from 0 (all)")
    add("--trials", type=_number(1, 1000), default=50, metavar="N", help="of each task (50)")
    add(
        "--executed-actions",
        type=_number(1, 1024),
        default=5,
        metavar="N",
        help="how many of a chunk run before the next call (5)",
    )
    add("--max-steps", type=_number(1, 10_000), metavar="N", help="of an episode (by the suite)")
    add("--seed", type=_number(0, 2**64 - 1), default=7, metavar="N", help="of scenes, noise (7)")
    add("--save-observations", type=Path, metavar="FOLDER", help="as NPZ, for `sloop calibrate`")
    add("--json", action="store_true", help="print the report as JSON")
    return parser


def read_flags(words: Sequence[str] | None) -> tuple[argparse.Namespace, dict[str, Option]]:
    """Gives the evaluation's own flags, and the options of its policy."""
    parser = _make_parser()
    flags, others = parser.parse_known_args(words)
    options: dict[str, Option] = {}
    while others:
        word = others.pop(0)
        if flags.server is not None or not word.startswith("--"):
            parser.error(f"unrecognized argument: {word}")
        name, has_value, value = word.removeprefix("--").partition("=")
        if not has_value:
            value = others.pop(0) if others and not others[0].startswith("--") else "on"
        options[name.replace("-", "_")] = value
    return flags, options
