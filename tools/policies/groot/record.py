"""Records LeRobot's actions for tests/policies/test_groot.py. Run it as a module.

It needs an environment of its own, with `lerobot[groot]==0.6.1`.
"""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from lerobot.configs import FeatureType, PolicyFeature
from lerobot.policies.groot import processor_groot
from lerobot.policies.groot.configuration_groot import GrootConfig
from lerobot.policies.groot.modeling_groot import GrootPolicy
from lerobot.policies.rtc.configuration_rtc import RTCConfig

from tools.policies.common import make_record, write_records
from tools.policies.groot.checkpoints import (
    CASES,
    EXECUTED_ACTIONS,
    INFERENCE_DELAY,
    NVIDIA,
    ROBOTS,
    Case,
    write_groot,
)
from tools.policies.groot.weights import HEAD


def load_policy(case: Case, folder: Path) -> Any:
    if case.checkpoint not in NVIDIA:
        return GrootPolicy.from_pretrained(folder)
    width = sum(width for width, _ in ROBOTS[case.embodiment].actions.values())
    config = GrootConfig(
        input_features={"camera": PolicyFeature(FeatureType.VISUAL, (3, *case.size))},
        output_features={"action": PolicyFeature(FeatureType.ACTION, (width,))},
        device="cpu",
        embodiment_tag=case.embodiment,
        max_state_dim=HEAD["max_state_dim"],
        max_action_dim=HEAD["max_action_dim"],
    )
    return GrootPolicy.from_pretrained(folder, config=config)


def lerobot_batch(observation: dict[str, Any]) -> dict[str, Any]:
    batch: dict[str, Any] = {"task": observation["prompt"]}
    for key, value in observation.items():
        if np.ndim(value) >= 3:
            images = np.moveaxis(value, -1, -3) if value.dtype == np.uint8 else value
            batch[key.replace("video.", "observation.images.")] = torch.tensor(images)[None]
    state = np.concatenate([value for key, value in observation.items() if "state" in key])
    return batch | {"observation.state": torch.tensor(state).float()[None]}


def start_warm(patches: ExitStack, head: Any, previous: torch.Tensor, noise: Any) -> torch.Tensor:
    """LeRobot has no warm start. This makes the second of two steps the only one."""
    horizon, width = previous.shape[1:]
    start = noise / 2
    rows = (torch.arange(horizon) + EXECUTED_ACTIONS).clamp(max=horizon - 1)
    start[:, :horizon, :width] += previous[:, rows] / 2
    velocities = iter([0, 1])
    hook = head.action_decoder.register_forward_hook(lambda *call: call[-1] * next(velocities))
    patches.callback(hook.remove)
    patches.enter_context(patch.object(head, "num_inference_timesteps", 2))
    return start


def run_lerobot(case: Case, folder: Path, use_bf16: bool) -> tuple[Any, Any]:
    """Returns the actions, and the same before they were clipped and restored."""
    policy = load_policy(case, folder)
    policy.config.use_bf16 = use_bf16
    with patch.object(processor_groot, "GROOT_N1_7_BACKBONE_MODEL", str(folder / "backbone")):
        before, after = processor_groot.make_groot_pre_post_processors_from_pretrained(
            policy.config, str(folder)
        )
    normalized = None
    for observation in case.observations():
        noise = torch.from_numpy(observation["noise"])[None]
        options: dict[str, Any] = {}
        with ExitStack() as patches:
            if normalized is not None and case.overlap == "warm-start":
                noise = start_warm(patches, policy._groot_model.action_head, normalized, noise)
            elif normalized is not None:
                # As LeRobot's engine for real-time chunking cuts it.
                rest = normalized[0, EXECUTED_ACTIONS:][: RTCConfig().execution_horizon]
                options = {"prev_chunk_left_over": rest, "inference_delay": INFERENCE_DELAY}
            patches.enter_context(
                patch.object(torch, "randn", lambda dtype, start=noise, **_: start.to(dtype))
            )
            normalized = policy.predict_action_chunk(before(lerobot_batch(observation)), **options)
    assert normalized is not None
    return np.asarray(after(normalized.float())[0]), np.asarray(normalized[0].float())


def main() -> None:
    records = {}
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = write_groot(case.checkpoint, Path(scratch))
            exact, rounded = (run_lerobot(case, folder, use_bf16) for use_bf16 in (False, True))
        for index, key in enumerate((name, f"{name} normalized")):
            records[key] = make_record(exact[index], rounded[index])
    write_records("groot", records)


if __name__ == "__main__":
    main()
