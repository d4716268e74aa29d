import argparse
import json
import logging
import signal
import sys
from contextlib import closing, redirect_stdout
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sloop import AutoPolicy, Error
from sloop._options import Option
from sloop.libero._flags import read_flags
from sloop.libero._ledger import Ledger
from sloop.libero._report import describe, summarize
from sloop.libero._rollout import Plan, Rollouts
from sloop.libero._simulator import SUITE_STEPS, Suite

if TYPE_CHECKING:
    from sloop.libero._client import RemotePolicy


def _choose_tasks(suite: Suite, flags: argparse.Namespace) -> list[int]:
    tasks = flags.tasks or list(range(suite.task_count))
    if tasks[-1] >= suite.task_count:
        raise Error(f"{flags.suite} has tasks 0 to {suite.task_count - 1}, and no task {tasks[-1]}")
    for task in tasks:
        if flags.trials > (starts := suite.count_starts(task)):
            raise Error(f"task {task} has {starts} starts, and --trials is {flags.trials}")
    return tasks


def _open_policy(
    flags: argparse.Namespace, options: dict[str, Option]
) -> "tuple[AutoPolicy | RemotePolicy, str]":
    """Also gives the name by which a ledger knows it."""
    if flags.server is None:
        folder = Path(flags.policy)
        name = str(folder.resolve()) if folder.exists() else flags.policy
        return AutoPolicy.from_pretrained(flags.policy, **({"preset": "libero"} | options)), name
    try:
        from sloop.libero._client import RemotePolicy
    except ImportError as error:
        raise Error(f"--server needs the package websockets: {error}") from None
    url = flags.server if "://" in flags.server else f"ws://{flags.server}"
    return RemotePolicy(url), url


def _run_trials(rollouts: Rollouts, suite: Suite, task: int, trials: int, ledger: Ledger) -> None:
    remaining = [trial for trial in range(trials) if (task, trial) not in ledger.episodes]
    if not remaining:
        return
    with closing(suite.open(task, rollouts.plan.max_steps)) as scene:
        for trial in remaining:
            episode = rollouts.run(scene, task, trial)
            ledger.add(episode)
            outcome = "succeeded" if episode.success else "failed"
            print(f"task {task} trial {trial} {outcome} after {episode.steps} steps", flush=True)


def _evaluate(flags: argparse.Namespace, options: dict[str, Option]) -> dict[str, Any]:
    max_steps = flags.max_steps or SUITE_STEPS[flags.suite]
    plan = Plan(flags.suite, flags.seed, max_steps, flags.executed_actions)
    suite = Suite(flags.suite)
    tasks = _choose_tasks(suite, flags)
    if flags.save_observations:
        flags.save_observations.mkdir(parents=True, exist_ok=True)
    with closing(Ledger(flags.ledger)) as ledger:
        policy, name = _open_policy(flags, options)
        with closing(policy):
            metadata = policy.metadata
            settings = asdict(plan) | {"policy": name, "options": options, "metadata": metadata}
            ledger.begin(settings)
            rollouts = Rollouts(plan, policy, metadata.get("noise_shape"), flags.save_observations)
            for task in tasks:
                _run_trials(rollouts, suite, task, flags.trials, ledger)
        chosen = [ledger.episodes[task, trial] for task in tasks for trial in range(flags.trials)]
    return summarize(chosen, settings)


def main(words: list[str] | None = None) -> int:
    flags, options = read_flags(words)
    try:
        # The simulator prints too, and stdout is for the report alone.
        with redirect_stdout(sys.stderr):
            summary = _evaluate(flags, options)
    except (Error, OSError) as error:
        print(f"sloop: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("sloop: interrupted; the same command resumes", file=sys.stderr)
        return 128 + signal.SIGINT
    print(json.dumps(summary) if flags.json else describe(summary))
    return 0


if __name__ == "__main__":
    _log = logging.getLogger("sloop")
    _log.addHandler(logging.StreamHandler())
    _log.setLevel(logging.INFO)
    _log.propagate = False
    sys.exit(main())
