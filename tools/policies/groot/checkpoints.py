"""Small GR00T N1.7 checkpoints, laid out as NVIDIA and LeRobot save them, and calls on them.

The same name always gives the same values, since LeRobot's outputs for them are recorded.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import save_file

from tools.policies.common import frame, generator_for, write_json
from tools.policies.groot.weights import HEAD, random_tensors, write_backbone

TASK = "Put the RED block in bowl_2, Éloïse!\n(then ½ turn)"
EXECUTED_ACTIONS = 1
INFERENCE_DELAY = 2
DROID = "oxe_droid_relative_eef_relative_joint"
EMBODIMENT_IDS = {"libero_sim": 2, DROID: 3, "new_embodiment": 1}
ABSOLUTE = {"rep": "ABSOLUTE", "type": "NON_EEF", "format": "DEFAULT", "state_key": None}
RELATIVE = ABSOLUTE | {"rep": "RELATIVE"}
RELATIVE_POSE = RELATIVE | {"type": "EEF", "format": "XYZ_ROT6D", "state_key": "eef_9d"}
POSE = ["x", "y", "z", "roll", "pitch", "yaw"]


@dataclass(frozen=True)
class Robot:
    cameras: list[str]
    state: dict[str, int]  # The width of each group.
    actions: dict[str, tuple[int, dict[str, Any]]]
    horizon: int
    history: tuple[int, ...] = (0,)

    def modalities(self) -> dict[str, Any]:
        return {
            "video": {"delta_indices": self.history, "modality_keys": self.cameras},
            "state": {"delta_indices": [0], "modality_keys": list(self.state)},
            "action": {
                "delta_indices": list(range(self.horizon)),
                "modality_keys": list(self.actions),
                "action_configs": [config for _, config in self.actions.values()],
            },
        }

    def statistics(self) -> dict[str, Any]:
        return {
            "state": {key: statistics(key, width) for key, width in self.state.items()},
            "action": {
                key: statistics(f"action {key}", width) for key, (width, _) in self.actions.items()
            },
            "relative_action": {
                key: statistics(f"relative {key}", self.horizon, width)
                for key, (width, config) in self.actions.items()
                if config["rep"] == "RELATIVE"
            },
        }


# No cameras or groups are in alphabetical order, which must not be taken for theirs.
ROBOTS = {
    "libero_sim": Robot(
        ["wrist_image", "image"],
        dict.fromkeys(POSE, 1) | {"gripper": 2},
        dict.fromkeys([*POSE, "gripper"], (1, ABSOLUTE)),
        horizon=8,
    ),
    DROID: Robot(
        ["wrist_left", "exterior"],
        {"joint_position": 7, "gripper_position": 1, "eef_9d": 9},
        {
            "eef_9d": (9, RELATIVE_POSE),
            "gripper_position": (1, ABSOLUTE),
            "joint_position": (7, RELATIVE),
        },
        horizon=14,
        history=(-15, 0),
    ),
    "new_embodiment": Robot(
        ["wrist", "front"],
        {"single_arm": 5, "gripper": 1},
        {"single_arm": (5, RELATIVE), "gripper": (1, ABSOLUTE)},
        horizon=12,
    ),
}
AREA_IMAGES = {
    "use_albumentations": True,
    "image_target_size": [48, 48],
    "image_crop_size": [43, 43],
    "shortest_image_edge": 48,
    "crop_fraction": 0.95,
}
BICUBIC_IMAGES = AREA_IMAGES | {
    "use_albumentations": False,
    "shortest_image_edge": None,
    "crop_fraction": None,
}
# The embodiments of each, and its processor's settings.
NVIDIA: dict[str, tuple[list[str], dict[str, Any]]] = {
    "base": (
        ["libero_sim", DROID],
        AREA_IMAGES | {"use_percentiles": True, "use_relative_action": True},
    ),
    "letterbox": (
        ["new_embodiment"],
        AREA_IMAGES
        | {"letter_box_transform": True, "formalize_language": False, "clip_outliers": False},
    ),
}
LEROBOT = ["flat", "grouped", "deltas"]
JOINTS = ["pan", "lift", "elbow", "flex", "roll", "Gripper"]


def statistics(name: str, *shape: int) -> dict[str, Any]:
    generator = generator_for(name)
    mean, spread = generator.uniform(-0.5, 0.5, shape), generator.uniform(0.5, 1.5, shape)
    if shape[-1] >= 5 and "eef" not in name:
        spread[..., 2] = 0  # A joint that never moved.
    offsets = {"min": -2.5, "q01": -2.0, "mean": 0.0, "q99": 1.7, "max": 2.2}
    rows = {kind: mean + offset * spread for kind, offset in offsets.items()} | {"std": spread}
    return {kind: row.tolist() for kind, row in rows.items()}


def write_nvidia(name: str, folder: Path) -> None:
    tags, settings = NVIDIA[name]
    backbone = str(write_backbone(folder / "backbone"))
    write_json(folder / "config.json", HEAD | {"model_name": backbone})
    settings = settings | {
        "model_name": backbone,
        "max_action_horizon": HEAD["action_horizon"],
        "modality_configs": {tag: ROBOTS[tag].modalities() for tag in tags},
    }
    processor = {"processor_class": "Gr00tN1d7Processor", "processor_kwargs": settings}
    write_json(folder / "processor_config.json", processor)
    write_json(folder / "statistics.json", {tag: ROBOTS[tag].statistics() for tag in tags})
    write_json(folder / "embodiment_id.json", EMBODIMENT_IDS)

    tensors = random_tensors("nvidia")
    shards = {key: f"model-{key.partition('.')[0]}.safetensors" for key in tensors}
    for shard in set(shards.values()):
        save_file({key: tensors[key] for key in tensors if shards[key] == shard}, folder / shard)
    write_json(folder / "model.safetensors.index.json", {"metadata": {}, "weight_map": shards})


def write_steps(
    folder: Path, name: str, steps: dict[str, dict[str, Any]], flat: dict[str, torch.Tensor]
) -> None:
    entries = []
    for index, (step, settings) in enumerate(steps.items()):
        entry: dict[str, Any] = {"registry_name": step, "config": settings}
        if "pack" in step:
            entry["state_file"] = f"{name}_step_{index}_{step}.safetensors"
            save_file(flat, folder / entry["state_file"])
        entries.append(entry)
    write_json(folder / f"{name}.json", {"name": name, "steps": entries})


def write_lerobot(name: str, folder: Path) -> None:
    """Only `grouped` keeps NVIDIA's groups, as a fine-tune with relative actions does."""
    write_nvidia("base", folder / "base")
    robot, width = ROBOTS["new_embodiment"], len(JOINTS)
    inputs: dict[str, Any] = {
        f"observation.images.{camera}": {"type": "VISUAL", "shape": [3, 97, 160]}
        for camera in robot.cameras
    }
    widths = {key: HEAD[key] for key in ("max_state_dim", "max_action_dim")}
    config = {
        "type": "groot",
        "input_features": inputs | {"observation.state": {"type": "STATE", "shape": [width]}},
        "output_features": {"action": {"type": "ACTION", "shape": [width]}},
        "device": "cpu",
        "base_model_path": str(folder / "base"),
        "chunk_size": robot.horizon,
        "n_action_steps": 9 if name == "deltas" else robot.horizon,
        "num_inference_timesteps": 3 if name == "deltas" else None,
        "use_relative_actions": name != "flat",
        "action_decode_transform": None,
    }
    write_json(folder / "config.json", config | widths)

    pack: dict[str, Any] = widths | {
        "action_horizon": robot.horizon,
        "valid_action_horizon": robot.horizon,
        "embodiment_tag": "new_embodiment",
        "embodiment_mapping": EMBODIMENT_IDS,
    }
    before: dict[str, dict[str, Any]] = {
        "rename_observations_processor": {
            "rename_map": {"observation.images.hand": "observation.images.wrist"}
        },
        "to_batch_processor": {},
    }
    decode: dict[str, Any] = {"env_action_dim": width}
    if name == "grouped":
        groups = {"raw_stats": robot.statistics(), "modality_config": robot.modalities()}
        pack |= groups | {"video_modality_keys": robot.cameras}
        after = {"groot_n1_7_action_decode_v1": decode | groups | {"use_relative_action": True}}
    else:
        after = {"groot_action_unpack_unnormalize_v2": decode | {"clip_normalized_action": True}}
    if name == "deltas":
        relative = {"enabled": True, "exclude_joints": ["gripper"], "action_names": JOINTS}
        before["relative_actions_processor"] = relative
        after["absolute_actions_processor"] = {"enabled": True}
    before["groot_n1_7_pack_inputs_v1"] = pack
    before["groot_n1_7_vlm_encode_v1"] = BICUBIC_IMAGES | {
        "model_name": str(folder / "base" / "backbone"),
        "letter_box_transform": name == "deltas",
    }
    flat = {
        f"{feature}.{kind}": torch.tensor(row)
        for feature in ("observation.state", "action")
        for kind, row in statistics(feature, width).items()
    }
    device = {"device_processor": {"device": "cpu", "float_dtype": None}}
    write_steps(folder, "policy_preprocessor", before | device, flat)
    write_steps(folder, "policy_postprocessor", after | device, flat)

    # Of two tied tensors, it keeps the one whose name sorts first.
    tensors = {
        "_groot_model." + key.replace("model.language_model.embed_tokens", "lm_head"): value.float()
        for key, value in random_tensors("lerobot").items()
    }
    save_file(tensors, folder / "model.safetensors")


def write_groot(name: str, folder: Path) -> Path:
    """`name` is in NVIDIA or LEROBOT."""
    (write_nvidia if name in NVIDIA else write_lerobot)(name, folder)
    return folder


@dataclass(frozen=True)
class Case:
    checkpoint: str
    embodiment: str = "new_embodiment"
    size: tuple[int, int] = (97, 160)  # Of the frames: height and width.
    overlap: str = "off"  # With any other, the second call counts.
    task: str = TASK
    sends_history: bool = False

    @property
    def flags(self) -> list[str]:
        chosen = ["--embodiment", self.embodiment] if self.checkpoint == "base" else []
        return ["--overlap", self.overlap, *chosen]

    def observe(self, call: int = 0) -> dict[str, Any]:
        generator = generator_for(f"groot {self.embodiment} {call}")
        robot = ROBOTS[self.embodiment]
        frames = {
            camera: np.stack([frame(generator, *self.size) for _ in robot.history])
            if self.sends_history
            else frame(generator, *self.size)
            for camera in robot.cameras
        }
        # Some values lie beyond the statistics, on either side.
        state = {key: generator.uniform(-3.5, 3.5, width) for key, width in robot.state.items()}
        observation: dict[str, Any]
        if self.checkpoint in NVIDIA:
            observation = {f"video.{camera}": images for camera, images in frames.items()}
            observation |= {f"state.{key}": values for key, values in state.items()}
        else:
            floats = (frames["wrist"].transpose(2, 0, 1) / 255).astype(np.float32)
            observation = {
                "observation.images.hand": floats,
                "observation.images.front": frames["front"],
                "observation.state": np.concatenate(list(state.values())),
            }
        noise = generator.standard_normal((HEAD["action_horizon"], HEAD["max_action_dim"]))
        return observation | {
            "prompt": self.task,
            "noise": (noise / 2).astype(np.float32),  # Fewer actions are then clipped.
            "executed_actions": EXECUTED_ACTIONS,
            "inference_delay": INFERENCE_DELAY,
        }

    def observations(self) -> list[dict[str, Any]]:
        return [self.observe(call) for call in range(1 if self.overlap == "off" else 2)]


CASES = {
    "libero": Case("base", "libero_sim", size=(96, 96)),
    "small_frames": Case("base", "libero_sim", size=(41, 30), task=""),
    "droid": Case("base", DROID, sends_history=True),
    "droid_one_frame": Case("base", DROID, task="open the drawer"),
    "letterbox": Case("letterbox"),
    "flat": Case("flat"),
    "grouped": Case("grouped"),
    "deltas": Case("deltas"),
    "warm_start": Case("flat", overlap="warm-start"),
    "real_time": Case("flat", overlap="real-time"),
}
