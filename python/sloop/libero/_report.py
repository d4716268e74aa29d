import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from sloop.libero._ledger import Episode


def _wilson_interval(successes: int, trials: int) -> list[float]:
    """The success rates that the counts allow, at 95%."""
    z = 1.959964
    centre = successes + z * z / 2
    reach = z * math.sqrt(successes * (trials - successes) / trials + z * z / 4)
    return [min(max((centre + side * reach) / (trials + z * z), 0.0), 1.0) for side in (-1, 1)]


def _percentiles(times: Sequence[float]) -> dict[str, float] | None:
    if not times:
        return None
    median, tail = np.percentile(times, [50, 99], method="inverted_cdf")
    return {"p50": float(median), "p99": float(tail)}


def summarize(episodes: Sequence[Episode], settings: dict[str, Any]) -> dict[str, Any]:
    tasks: dict[int, dict[str, Any]] = {}
    for episode in episodes:
        empty = {"task": episode.task, "prompt": episode.prompt, "successes": 0, "trials": 0}
        entry = tasks.setdefault(episode.task, empty)
        entry["successes"] += episode.success
        entry["trials"] += 1
    successes = sum(episode.success for episode in episodes)
    return {
        "suite": settings["suite"],
        "policy": settings["policy"],
        "random_weights": bool(settings["metadata"].get("random_weights")),
        "tasks": list(tasks.values()),
        "successes": successes,
        "trials": len(episodes),
        "success_rate": successes / len(episodes),
        "success_interval": _wilson_interval(successes, len(episodes)),
        "calls": sum(len(episode.call_ms) for episode in episodes),
        "call_ms": _percentiles([time for episode in episodes for time in episode.call_ms]),
        "network_ms": _percentiles([time for episode in episodes for time in episode.network_ms]),
    }


def describe(summary: dict[str, Any]) -> str:
    lines = [
        f"task {task['task']:2}  {task['successes']:3} of {task['trials']:<3} {task['prompt']}"
        for task in summary["tasks"]
    ]
    least, most = summary["success_interval"]
    lines.append(
        f"{summary['suite']}: {summary['successes']} of {summary['trials']} succeeded, "
        f"{summary['success_rate']:.1%} (95% interval {least:.1%} to {most:.1%})"
        + (", with random weights" if summary["random_weights"] else "")
    )
    for key, name in ("call_ms", f"{summary['calls']} calls"), ("network_ms", "network alone"):
        if times := summary[key]:
            lines.append(f"{name}: P50 {times['p50']:.2f} ms, P99 {times['p99']:.2f} ms")
    return "\n".join(lines)
