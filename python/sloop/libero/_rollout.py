"""One episode: the policy is asked, some of its actions run, and it is asked again."""

import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sloop import Error, Policy
from sloop._arrays import to_floats
from sloop.libero._ledger import Episode
from sloop.libero._simulator import ACTION_COLUMNS, Scene


@dataclass(frozen=True)
class Plan:
    """With the policy, all that an episode's outcome depends on."""

    suite: str
    seed: int
    max_steps: int
    executed_actions: int


@dataclass(frozen=True)
class Rollouts:
    plan: Plan
    policy: Policy
    noise_shape: list[int] | None
    observation_folder: Path | None

    def run(self, scene: Scene, task: int, trial: int) -> Episode:
        # An episode's own seed keeps it the same whichever ran before it.
        generator = np.random.default_rng([self.plan.seed, task, trial])
        scene.start(trial, int(generator.integers(1 << 32)))
        call_ms: list[float] = []
        network_ms: list[float] = []
        steps, success = 0, False
        while steps < self.plan.max_steps and not success:
            observation = scene.observe()
            self._save(observation, f"task{task:02}-trial{trial:02}-step{steps:04}")
            observation |= {"reset": steps == 0, "executed_actions": self.plan.executed_actions}
            if self.noise_shape:
                observation["noise"] = generator.standard_normal(self.noise_shape, np.float32)

            start = time.perf_counter()
            reply = self.policy.infer(observation)
            call_ms.append(round(1000 * (time.perf_counter() - start), 3))
            if "infer_ms" in reply.get("policy_timing", ()):
                network_ms.append(round(float(reply["policy_timing"]["infer_ms"]), 3))

            for action in self._actions_to_run(reply)[: self.plan.max_steps - steps]:
                steps += 1
                if success := scene.step(action.tolist()):
                    break
        return Episode(task, trial, scene.prompt, success, steps, call_ms, network_ms)

    def _actions_to_run(self, reply: Mapping[str, Any]) -> NDArray[np.float64]:
        if "actions" not in reply:
            raise Error(f"the policy's reply has no actions; its keys are {list(reply)}")
        actions = to_floats("the policy's actions", reply["actions"], np.float64)
        rows = self.plan.executed_actions
        if actions.ndim != 2 or actions.shape[1] != ACTION_COLUMNS or len(actions) < rows:
            raise Error(
                f"the policy's actions are {list(actions.shape)}, but LIBERO takes "
                f"{ACTION_COLUMNS} columns and --executed-actions is {rows}"
            )
        return actions[:rows]

    def _save(self, observation: Mapping[str, Any], name: str) -> None:
        if self.observation_folder is None:
            return
        # Ctrl-C must not leave half a file for a calibration to find.
        partial = self.observation_folder / f".{self.plan.suite}-{name}.partial"
        with partial.open("wb") as file:
            np.savez(file, **observation)
        partial.replace(self.observation_folder / f"{self.plan.suite}-{name}.npz")
