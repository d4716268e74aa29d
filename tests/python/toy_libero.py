"""Stands in for LIBERO's package, with its calls and keys. A hand must slide to a goal."""

from types import SimpleNamespace

import numpy as np

STARTS = 4
QUARTER_TURN = np.array([0, 0, np.sqrt(0.5), np.sqrt(0.5)])  # About z.


class RandomizationError(Exception):
    pass


class Benchmark:
    n_tasks = 3

    def get_task(self, task):
        return SimpleNamespace(language=f"slide to {task + 1}")

    def get_task_bddl_file_path(self, task):
        return str(task + 1)

    def get_task_init_states(self, task):
        return [-trial for trial in range(STARTS)]


class OffScreenRenderEnv:
    def __init__(self, bddl_file_name, camera_heights, camera_widths, horizon):
        print("a simulator's chatter")
        self.goal, self.horizon = int(bddl_file_name), horizon
        self.frame = np.zeros((camera_heights, camera_widths, 3), np.uint8)
        self.frame[-1, -1] = 255
        self.env, self.attempts = SimpleNamespace(reset=self.place_objects), 0

    def seed(self, seed):
        self.furniture = np.random.RandomState(seed).uniform()

    def place_objects(self):
        self.attempts += 1
        if self.attempts % 2 == 1:
            raise RandomizationError
        self.steps = 0

    def set_init_state(self, start):
        self.position = start
        return self.sense()

    def step(self, action):
        self.steps += 1
        assert len(action) == 7
        assert self.steps <= self.horizon
        self.position += action[0]
        return self.sense(), 0, np.bool_(abs(self.position - self.goal) < 1e-9), {}

    def sense(self):
        return {
            "agentview_image": self.frame,
            "robot0_eye_in_hand_image": self.frame // 2,
            "robot0_eef_pos": np.array([self.position, self.furniture, self.steps]),
            "robot0_eef_quat": QUARTER_TURN,
            "robot0_gripper_qpos": np.array([0.04, -0.04]),
        }

    def close(self):
        pass


_NAMES = SimpleNamespace(
    benchmark=SimpleNamespace(get_benchmark=lambda name: Benchmark),
    envs=SimpleNamespace(OffScreenRenderEnv=OffScreenRenderEnv),
    RandomizationError=RandomizationError,
)
MODULES = dict.fromkeys(["libero.libero", "robosuite.utils.errors"], _NAMES)
