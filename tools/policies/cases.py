"""The calls on which Sloop's policies are compared with their references."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tools.policies.checkpoints import (
    CAMERAS,
    JOINTS,
    LEROBOT_HORIZON,
    NETWORK_COLUMNS,
    TASKS,
)
from tools.policies.common import frame, generator_for

EXECUTED_ACTIONS = 3
INFERENCE_DELAY = 2
OPENPI_HORIZONS = {"libero": 10, "droid": 15, "aloha": 50}


@dataclass(frozen=True)
class Case:
    checkpoint: str
    overlap: str = "off"  # With any other, the second call counts.
    early_lerobot: bool = False
    task: str = f" {TASKS[0]}\nthen_wait, Éloïse "
    first_call: int = 0

    @property
    def flags(self) -> list[str]:
        flags = ["--overlap", self.overlap]
        if self.checkpoint in OPENPI_HORIZONS:
            flags += ["--preset", self.checkpoint]
        return [*flags, "--early-lerobot"] if self.early_lerobot else flags

    def observations(self) -> list[dict[str, Any]]:
        calls = 1 if self.overlap == "off" else 2
        return [
            observe(self.checkpoint, self.task, self.first_call + call) for call in range(calls)
        ]


CASES = {
    "quantiles": Case("quantiles"),
    "min_max": Case("min_max"),
    "relative": Case("relative"),
    "long_task": Case("quantiles", task=" and ".join(TASKS * 4)),
    "early_lerobot": Case("quantiles", early_lerobot=True, task=TASKS[0]),
    "warm_start": Case("quantiles", overlap="warm-start"),
    "real_time": Case("quantiles", overlap="real-time"),
    "real_time_relative": Case("relative", overlap="real-time"),
    "libero": Case("libero"),
    "droid": Case("droid"),
    "aloha": Case("aloha"),
}


def observe(checkpoint: str, task: str = TASKS[0], call: int = 0) -> dict[str, Any]:
    """An observation as that checkpoint's robot sends it, with the noise."""
    generator = generator_for(f"{checkpoint} {call}")
    wide, tall = frame(generator, 97, 160), frame(generator, 61, 40)
    floats = (tall.transpose(2, 0, 1) / 255).astype(np.float32)
    # Some values lie beyond the quantiles, on either side.
    state = generator.uniform(-4, 4, 14)
    observation: dict[str, Any]
    if checkpoint == "libero":
        observation = {
            "observation/image": wide,
            "observation/wrist_image": floats,
            "observation/state": state[:8],
        }
    elif checkpoint == "droid":
        observation = {
            "observation/exterior_image_1_left": wide,
            "observation/wrist_image_left": tall,
            "observation/joint_position": state[:7],
            "observation/gripper_position": state[7],
        }
    elif checkpoint == "aloha":
        state[[6, 13]] = 0.3, 0.8
        cameras = {"cam_right_wrist": tall, "cam_high": wide, "cam_left_wrist": wide[:70, :70]}
        images = {name: image.transpose(2, 0, 1) for name, image in cameras.items()}
        observation = {"images": images, "state": state}
    else:
        observation = {
            "observation.images.hand" if checkpoint == "relative" else CAMERAS[0]: floats,
            CAMERAS[1]: wide,
            "observation.state": state[: len(JOINTS)],
        }
    horizon = OPENPI_HORIZONS.get(checkpoint, LEROBOT_HORIZON)
    return observation | {
        "prompt": task,
        "noise": generator.standard_normal((horizon, NETWORK_COLUMNS)).astype(np.float32),
        "executed_actions": EXECUTED_ACTIONS,
        "inference_delay": INFERENCE_DELAY,
    }
