from __future__ import annotations

import copy
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypedDict, cast

import numpy as np
from numpy.typing import NDArray

from sloop._arrays import flatten, to_floats, to_observation
from sloop._errors import Error
from sloop._options import Option, Path
from sloop._runner import Runner
from sloop._steps import AFTER, BEFORE, Call, Step, checked_state

if TYPE_CHECKING:
    from typing_extensions import Self


class _UsualFields(TypedDict):
    actions: NDArray[np.float32]
    normalized_actions: NDArray[np.float32]
    prompt_tokens: dict[str, int]
    policy_timing: dict[str, float]


class ActionChunk(_UsualFields, total=False):
    """A policy's answer, with the keys of a server's reply."""

    action_tokens: NDArray[np.int32]  # Only from a network that writes its actions as text.
    reasoning: str  # Only from one that reasons first.


def _take_steps(steps: Mapping[str, Step], call: Call) -> None:
    for name, step in list(steps.items()):
        # Ignoring a result would move the robot as if the step were not there.
        if step(call) is not None:
            raise TypeError(f'the step "{name}" must set the fields of its Call and return None')


class AutoPolicy:
    """From a robot's raw observation to its next actions, for a policy of any family.

    `before` and `after` hold the steps around the network by name, in the order in which they run.
    """

    def __init__(self, runner: Runner) -> None:
        self._runner = runner
        self.before: dict[str, Step] = dict(BEFORE)
        self.after: dict[str, Step] = dict(AFTER)
        self._episode = runner._policy.begin_episode()

    @classmethod
    def from_pretrained(cls, model: Path, **options: Option) -> Self:
        """Loads a folder or a hub name. The options are the flags of `sloop serve POLICY`."""
        return cls(Runner(model, **options))

    @property
    def runner(self) -> Runner:
        return self._runner

    @property
    def metadata(self) -> dict[str, Any]:
        """The resolved contract, as a server's first message states it."""
        return self._runner.metadata

    def infer(self, observation: Mapping[str, Any]) -> ActionChunk:
        """Takes what `sloop serve` takes. A call that fails leaves the episode as it was."""
        start = time.perf_counter()
        call = Call(self._runner._policy, self._episode, flatten(observation))
        _take_steps(self.before, call)
        if len(call.tokens) == 0:
            raise Error("no step before the network has set the tokens")
        normalized, fields = self._runner._run(
            call.frames, call.tokens, call.noise, call.normalized_state, call._steering
        )
        call.normalized_actions = normalized.copy()
        _take_steps(self.after, call)
        actions = to_floats("the actions", call.actions, np.float32)
        if actions.size == 0:
            raise Error("no step after the network has set the actions")
        if call._steering is not None:
            seen = to_observation(call.observation)
            call._policy.remember(seen, checked_state(call), normalized, call._episode)

        fields["policy_timing"]["total_ms"] = 1000 * (time.perf_counter() - start)
        fields |= {
            "actions": actions,
            "normalized_actions": call.normalized_actions,
            "prompt_tokens": {"used": len(call.tokens), "dropped": call._dropped_tokens},
        }
        return cast(ActionChunk, fields)

    def reset(self) -> None:
        """Starts an episode, so that the next chunk takes nothing from the last."""
        self._episode = self._runner._policy.begin_episode()

    def new_session(self) -> Self:
        """A policy for another robot: the same network and steps, and an episode of its own."""
        session = copy.copy(self)
        session.before, session.after = dict(self.before), dict(self.after)
        session.reset()
        return session

    def close(self) -> None:
        """Frees the network's memory now, for every session."""
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()
