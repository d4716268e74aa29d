"""LIBERO's tasks, seen as in the demonstrations that openpi and LeRobot train on."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sloop import Error

# The usual limits on an episode's steps, each a little past the suite's longest demonstration.
SUITE_STEPS = {
    "libero_spatial": 220,
    "libero_object": 280,
    "libero_goal": 300,
    "libero_10": 520,
    "libero_90": 400,
}
ACTION_COLUMNS = 7
SETTLING_STEPS = 10  # Objects start a little above the table.
_FRAME_SIDE = 256
_STILL_WITH_OPEN_GRIPPER = [0.0] * 6 + [-1.0]


def rotation_vector(quaternion: NDArray[np.float64]) -> NDArray[np.float64]:
    """From x, y, z, w. The angle runs to 2 pi, as in the demonstrations, and is not wrapped."""
    half_angle = math.acos(min(max(quaternion[3], -1.0), 1.0))
    if abs(quaternion[3]) >= 1:
        return np.zeros(3)
    return quaternion[:3] * (2 * half_angle / math.sin(half_angle))


class Scene:
    """One task's simulation."""

    def __init__(self, environment: Any, prompt: str, starts: Any) -> None:
        self._environment = environment
        self._starts = starts
        self._sensed: dict[str, Any] = {}
        self.prompt = prompt

    def start(self, trial: int, seed: int) -> None:
        # The seed places the furniture, which is no part of a saved start.
        self._environment.seed(seed)
        self._place_objects()
        self._sensed = self._environment.set_init_state(self._starts[trial])
        for _ in range(SETTLING_STEPS):
            self.step(_STILL_WITH_OPEN_GRIPPER)

    def step(self, action: list[float]) -> bool:
        """Gives whether the task is done."""
        self._sensed, _, is_done, _ = self._environment.step(action)
        return bool(is_done)

    def observe(self) -> dict[str, Any]:
        sensed = self._sensed
        turn = rotation_vector(sensed["robot0_eef_quat"])
        state = np.concatenate([sensed["robot0_eef_pos"], turn, sensed["robot0_gripper_qpos"]])
        # The demonstrations' frames are turned by half a circle.
        return {
            "observation/image": np.rot90(sensed["agentview_image"], 2).copy(),
            "observation/wrist_image": np.rot90(sensed["robot0_eye_in_hand_image"], 2).copy(),
            "observation/state": state,
            "prompt": self.prompt,
        }

    def close(self) -> None:
        self._environment.close()

    def _place_objects(self) -> None:
        """As LIBERO's own reset(), but that swallows every exception, even Ctrl-C's."""
        from robosuite.utils.errors import RandomizationError

        while True:
            with suppress(RandomizationError):
                self._environment.env.reset()
                return


class Suite:
    def __init__(self, name: str) -> None:
        try:
            from libero.libero import benchmark, envs
        except ImportError as error:
            raise Error(
                f"the simulator does not load ({error}); install Sloop with its [libero] extra, "
                "and set MUJOCO_GL to egl or osmesa"
            ) from None
        self._environment_class = envs.OffScreenRenderEnv
        self._benchmark = benchmark.get_benchmark(name)()
        self.task_count: int = self._benchmark.n_tasks

    def count_starts(self, task: int) -> int:
        return len(self._benchmark.get_task_init_states(task))

    def open(self, task: int, most_steps: int) -> Scene:
        try:
            environment = self._environment_class(
                bddl_file_name=self._benchmark.get_task_bddl_file_path(task),
                camera_heights=_FRAME_SIDE,
                camera_widths=_FRAME_SIDE,
                horizon=SETTLING_STEPS + most_steps + 1,  # It takes no step past this.
            )
        except ValueError as error:
            raise Error(f"the simulator cannot build task {task}: {error}") from None
        prompt = self._benchmark.get_task(task).language
        return Scene(environment, prompt, self._benchmark.get_task_init_states(task))
