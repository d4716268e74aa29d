"""WALL-OSS-0.5 from raw observation to action, against our reference with the same noise."""

import functools
import json
import shutil

import numpy as np
import pytest
import torch
import yaml

from tests.policies.editing import edit_json, edit_tensors
from tools.policies.common import read_records, relative_error
from tools.policies.wall_oss.checkpoints import CASES, observe, write_checkpoint

RECORDS = read_records("wall_oss")
BASE = CASES["base"].flags


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    return functools.cache(lambda name: write_checkpoint(name, tmp_path_factory.mktemp(name)))


@pytest.fixture
def copy(checkpoint, tmp_path):
    return lambda name: shutil.copytree(checkpoint(name), tmp_path / name)


@pytest.fixture
def error_ratio(serve_policy, checkpoint):
    def measure(name, *flags, device="cpu", folder=None):
        case = CASES[name]
        folder = folder or checkpoint(case.checkpoint)
        with serve_policy(folder, *(flags or case.flags), device=device) as server:
            robot = server.robot()
            actions = [robot.infer(observation)["actions"] for observation in case.observations()]
        return relative_error(actions[-1], RECORDS[name])

    return measure


def edit_training(folder, section="data", **settings):
    training = yaml.safe_load((folder / "config.yml").read_text())
    training[section] = training.get(section, {}) | settings
    (folder / "config.yml").write_text(yaml.dump(training, sort_keys=False))
    return folder


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_actions_match(error_ratio, kernel_sets, name, device):
    kernel_sets(device)
    ratio = error_ratio(name, device=device)
    print(f"WALL-OSS {name} on {device}: {ratio:.2f} times the reference's BF16 error")
    assert ratio <= 3


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("base", [*BASE, "--delta-columns", "none"]),
        ("base", [*BASE[:-1], "other_robot"]),
        ("real_time", BASE),
    ],
)
def test_a_wrong_flag_would_show(error_ratio, name, flags):
    assert error_ratio(name, *flags) > 3


@pytest.mark.parametrize(
    "change",
    [
        lambda config: config.update(causal_action_attention_mask=False),
        lambda config: config.update(noise_scheduler={"num_inference_timesteps": 2}),
        lambda config: config["vision_config"].update(window_size=48),
        lambda config: config["rope_scaling"].update(mrope_section=[4, 4, 4]),
    ],
)
def test_a_wrong_network_would_show(error_ratio, copy, change):
    folder = copy("base")
    edit_json(folder / "config.json", change)
    assert error_ratio("base", folder=folder) > 3


def test_separate_matrices_and_files_saved_on_windows_give_the_same(error_ratio, copy):
    def split(tensors):
        for name in list(tensors):
            for joined, parts in (("qkv_proj", "qkv"), ("gate_up_proj", ("gate", "up"))):
                if joined in name:
                    whole = tensors.pop(name)
                    pieces = whole.split([96, 48, 48]) if parts == "qkv" else whole.chunk(2)
                    for part, rows in zip(parts, pieces, strict=True):
                        tensors[name.replace(joined, f"{part}_proj")] = rows.clone()

    folder = copy("base")
    edit_tensors(folder / "model.safetensors", split)
    for path in (folder / "config.yml", *folder.glob("*.json")):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert error_ratio("base", folder=folder) == error_ratio("base")


@pytest.mark.parametrize("name", ["base", "tuned"])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_recording_serves_other_prompts_and_frames(
    serve_policy, checkpoint, kernel_sets, name, device
):
    kernel_sets(device)
    usual = observe(name)
    frames = {key: value for key, value in usual.items() if np.ndim(value) == 3}
    turned = {key: np.flip(value, 1).transpose(1, 0, 2) for key, value in frames.items()}
    others = [usual | {"prompt": usual["prompt"][:cut]} for cut in (-1, -9, -20)]
    others.append(usual | {key: value for key, value in turned.items() if value.shape[2] == 3})
    with serve_policy(checkpoint(name), *CASES[name].flags, device=device) as server:
        robot = server.robot()
        replies = [robot.infer(other) for other in [*others, usual]]
    assert len({reply["actions"].tobytes() for reply in replies}) == len(replies)
    assert relative_error(replies[-1]["actions"], RECORDS[name]) <= 3


def test_the_contract_is_stated_and_bad_observations_are_named(serve_policy, checkpoint):
    with serve_policy(checkpoint("base"), *CASES["one_arm"].flags) as server:
        contract = server.robot().get_server_metadata()
        assert contract["image_keys"] == ["face_view", "right_wrist_view"]
        assert contract["action_mask"] == [0] * 10 + [1] * 13 + [0, 1, 1]
        assert contract["state_groups"][1] == {"name": "left_ee_rotation_6D", "width": 6}
        assert contract["made_absolute"] == [
            "right_ee_cartesian_pos_relative",
            "right_ee_rotation_6D_relative",
        ]
        usual = observe("base")
        for change, cause in [
            ({"state": np.ones(20)}, "has 20 values"),
            ({"state": np.zeros(26)}, "rows of a rotation"),
            ({"prompt": "z" * 5000}, "over the limit"),
            ({"right_wrist_view": np.zeros((1, 900, 3), np.uint8)}, "right_wrist_view.*200 times"),
        ]:
            with pytest.raises(RuntimeError, match=cause):
                server.robot().infer(usual | change)
        # A task that spells a control token is still only text.
        robot = server.robot()
        used = [
            robot.infer(usual | {"prompt": task})["prompt_tokens"]["used"]
            for task in ("<|image_pad|>", "<|image_pod|>")
        ]
        assert used[0] == used[1]


def save_normalizer(folder, **tensors):
    named = {f"{kind}.x2_normal": values for kind, values in tensors.items()}
    torch.save(named, folder / "normalizer_action.pth")


def set_config(**settings):
    return lambda folder: edit_json(folder / "config.json", lambda config: config.update(settings))


@pytest.mark.parametrize(
    ("change", "flags", "cause"),
    [
        (None, BASE[:-2], '--embodiment; {}/normalizer_propri.pth has "other_robot", "x2_normal"'),
        (None, BASE[-2:], "--cameras"),
        (None, [*BASE[-2:], "--cameras", "top_view"], 'no camera "top_view"'),
        (None, [*BASE[-2:], "--cameras", "face_view,face_view"], "named twice"),
        (lambda folder: edit_training(folder, "task", state_bins=7), BASE, "state_bins two values"),
        (None, [*BASE, "--image-keys", "a,b"], "2 image keys"),
        (None, [*BASE, "--masked-parts", "tail"], 'begins with "tail"'),
        (None, [*BASE, "--delta-columns", "0"], "can only be none"),
        (None, [*BASE, "--planner", "x"], "--planner"),
        (None, [*BASE, "--discrete-state", "off"], "propri_proj"),
        (set_config(attention_moe=False), BASE, "only WALL-OSS-0.5"),
        (set_config(use_adarms=True), BASE, "use_adarms"),
        (set_config(image_token_id=6), BASE, "not the one from training"),
        (set_config(noise_scheduler={"time_shift": 3}), BASE, "time_shift"),
        (lambda folder: (folder / "config.yml").unlink(), BASE, "config.yml is missing"),
        (lambda folder: (folder / "normalizer_action.pth").unlink(), BASE, "normalizer_action"),
        (lambda folder: edit_training(folder, rtc_rope_gap=4), BASE, "rtc_rope_gap"),
        (
            lambda folder: edit_training(folder, "dof_config", follow_joints_relative=1),
            BASE,
            "statistics of 26",
        ),
        (lambda folder: save_normalizer(folder, min=torch.zeros(26)), BASE, "delta.x2_normal"),
        (lambda folder: save_normalizer(folder, min=print), BASE, "never run"),
        (
            lambda folder: save_normalizer(folder, min=torch.zeros(26), delta=-torch.ones(26)),
            BASE,
            "a range of -1",
        ),
    ],
)
def test_what_would_give_wrong_actions_is_refused(refusal, copy, change, flags, cause):
    folder = copy("base")
    if change:
        change(folder)
    assert cause.format(folder) in refusal(folder, *flags)


def test_bench_times_it(sloop, checkpoint):
    result = sloop("bench", checkpoint("base"), *BASE, "--runs", 2, "--threads", 1, "--json")
    report = json.loads(result.stdout)
    assert report["contract"]["policy"] == "wall_oss"
    assert len(report["network_ms"]["runs"]) == 2
