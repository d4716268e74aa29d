"""Qwen-Drive from raw scene to trajectory, against our PyTorch reference with the same noise."""

import json
import shutil

import numpy as np
import pytest

from tests.policies.editing import edit_json, edit_tensors
from tools.policies.common import read_records, relative_error
from tools.policies.qwen_drive.checkpoints import CASES, observe, write_checkpoint

RECORDS = read_records("qwen_drive")
# One frame in twelve moves a trajectory little, so where activations are FP32 the bound is tighter.
CPU_BOUND = 0.5


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return write_checkpoint(tmp_path_factory.mktemp("drive"))


@pytest.fixture
def copy(checkpoint, tmp_path):
    return shutil.copytree(checkpoint, tmp_path / "drive")


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_trajectories_match(serve_policy, checkpoint, kernel_sets, name, device):
    kernel_sets(device)
    (scene,) = CASES[name].observations()
    # Its prompt is a little shorter, and so mostly shares the recording.
    earlier = observe("right") | {"history": np.abs(scene["history"])}
    with serve_policy(checkpoint, *CASES[name].flags, device=device) as server:
        robot = server.robot()
        robot.infer(earlier)
        reply = robot.infer(scene)
    ratio = relative_error(reply["actions"], RECORDS[name])
    print(f"Qwen-Drive {name} on {device}: {ratio:.2f} times the reference's BF16 error")
    assert ratio <= (CPU_BOUND if device == "cpu" else 3)
    assert reply.get("reasoning", "") == RECORDS[name]["reasoning"]


def test_each_input_counts_and_bad_scenes_are_named(serve_policy, checkpoint):
    scene = observe("left")
    images = scene["images"]
    with serve_policy(checkpoint) as server:
        robot = server.robot()
        for change in [
            {"images": images | {"front": images["front"] | {"3": images["front"]["2"]}}},
            {"history_velocity": -scene["history_velocity"]},
            {"history_acceleration": -scene["history_acceleration"]},
            {"ego_velocity": [0, 0]},
            {"nav_command": 2},
        ]:
            assert (
                relative_error(robot.infer(scene | change)["actions"], RECORDS["left"]) > CPU_BOUND
            )
        for change, cause in [
            ({"nav_command": 3}, "nav_command"),
            ({"nav_command": 0.5, "instruction_text": "go"}, "nav_command"),
            ({"ego_velocity": [1, 2, 3], "ego_acceleration": [1]}, "ego_velocity.* trained with 2"),
            ({"history": scene["history"] * np.nan}, "history"),
            ({"images": {"front": images["front"]}}, "no .images/front_left/0"),
            ({"instruction_text": "z" * 5000}, "over the limit"),
        ]:
            with pytest.raises(RuntimeError, match=cause):
                server.robot().infer(scene | change)


def test_a_planner_may_lie_elsewhere(serve_policy, copy):
    planner = (copy / "planner-sft").rename(copy.parent / "tuned")
    with serve_policy(copy, "--planner", planner) as server:
        actions = server.robot().infer(observe("left"))["actions"]
    assert relative_error(actions, RECORDS["left"]) <= 3


def set_config(section=None, **settings):
    return lambda folder: edit_json(
        folder / "config.json", lambda config: config.get(section, config).update(settings)
    )


def drop_tensor(folder):
    path = folder / "planner-sft" / "model.safetensors"
    edit_tensors(path, lambda tensors: tensors.pop("planning_expert.layers.3.k_norm.weight"))


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        (None, "--planner perception", 'no planner "perception"'),
        (None, "--overlap warm-start", "--overlap does not apply"),
        (None, "--preset libero", "--preset does not apply"),
        (None, "--cameras face_view", "--cameras"),
        (None, "--image-keys a,b,c", "4 frames of each"),
        (None, "--action-horizon 21", "20 waypoints"),
        (drop_tensor, "", "layers.3.k_norm"),
        (set_config(noise_init_std=0.5), "", "noise_init_std"),
        (set_config(image_patch_size=16), "", "image_patch_size"),
        (set_config(trajectory_scale=None), "", "trajectory_scale"),
        (set_config("expert_config", layers_per_kv=1), "", "not 1 for each"),
        (set_config("expert_config", num_key_value_heads=3), "", "3 KV heads"),
    ],
)
def test_what_would_give_a_wrong_trajectory_is_refused(refusal, copy, change, flags, cause):
    if change:
        change(copy)
    assert cause in refusal(copy, *flags.split())


def test_bench_times_it(sloop, checkpoint):
    report = json.loads(sloop("bench", checkpoint, "--runs", 2, "--threads", 1, "--json").stdout)
    assert report["contract"]["policy"] == "qwen_drive"
    assert len(report["network_ms"]["runs"]) == 2
