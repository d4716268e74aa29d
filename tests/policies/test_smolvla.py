"""SmolVLA, from raw observation to action, against what LeRobot gave for the same noise."""

import functools
import json

import numpy as np
import pytest

from tests.policies.editing import edit_json, edit_tensors
from tools.policies.cases import observe
from tools.policies.common import read_records, relative_error
from tools.policies.smolvla.checkpoints import CASES, MOST_TOKENS, write_smolvla

RECORDS = read_records("smolvla")
VLM = "model.vlm_with_expert.vlm.model."
EXPERT = "model.vlm_with_expert.lm_expert."


@pytest.fixture(scope="module")
def policy_folder(tmp_path_factory):
    return functools.cache(lambda name: write_smolvla(name, tmp_path_factory.mktemp(name)))


@pytest.fixture
def error_ratio(serve_policy, policy_folder):
    def measure(name, *flags, device="cpu"):
        case = CASES[name]
        with serve_policy(policy_folder(case.checkpoint), *flags, device=device) as server:
            robot = server.robot()
            actions = [robot.infer(observation)["actions"] for observation in case.observations()]
        return relative_error(actions[-1], RECORDS[name])

    return measure


@pytest.mark.parametrize("name", CASES)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_actions_match(error_ratio, kernel_sets, name, device):
    kernel_sets(device)
    ratio = error_ratio(name, *CASES[name].flags, device=device)
    print(f"SmolVLA {name} on {device}: {ratio:.2f} times the reference's BF16 error")
    assert ratio <= 3


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("usual", "--flow-steps 9"),
        ("warm_start", ""),
        ("real_time", ""),
    ],
)
def test_a_wrong_setting_would_show(error_ratio, name, flags):
    assert error_ratio(name, *flags.split()) > 3


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_recording_serves_prompts_of_other_lengths(
    serve_policy, policy_folder, kernel_sets, device
):
    kernel_sets(device)
    (observation,) = CASES["usual"].observations()
    task = observation["prompt"]
    with serve_policy(policy_folder("usual"), device=device) as server:
        robot = server.robot()
        prompts = [task + "!", task, task[:-2], "", task * 9, task]
        replies = [robot.infer(observation | {"prompt": prompt}) for prompt in prompts]
    assert len({reply["prompt_tokens"]["used"] for reply in replies}) == 5
    assert replies[-2]["prompt_tokens"]["used"] == MOST_TOKENS
    assert relative_error(replies[1]["actions"], RECORDS["usual"]) <= 3
    np.testing.assert_array_equal(replies[-1]["actions"], replies[1]["actions"])


def test_the_contract_and_a_state_of_another_width(serve_policy, policy_folder):
    with serve_policy(policy_folder("every_third")) as server:
        robot = server.robot()
        stated = robot.get_server_metadata()
        with pytest.raises(RuntimeError, match="has 7 values, but the policy was trained with 6"):
            robot.infer(observe("usual") | {"observation.state": np.zeros(7)})
    expected = {"policy": "smolvla", "discrete_state": False, "flow_steps": 4, "image_side": 48}
    assert {key: stated[key] for key in expected} == expected


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("add_image_special_tokens", True),
        ("adapt_to_pi_aloha", True),
        ("attention_mode", "both"),
        ("num_vlm_layers", 16),
        ("resize_imgs_with_padding", None),
    ],
)
def test_an_option_that_cannot_be_followed(refusal, policy_copy, key, value):
    folder = policy_copy("usual")
    edit_json(folder / "config.json", lambda config: config.update({key: value}))
    assert f"{key} is {json.dumps(value)}, but" in refusal(folder)


def test_swapped_cameras_are_refused(refusal, policy_copy):
    swapped = "observation.images.front,observation.images.wrist"
    assert "another order" in refusal(policy_copy("usual"), "--image-keys", swapped)


def test_a_config_that_crosses_in_other_layers(refusal, policy_copy):
    folder = policy_copy("usual")
    edit_json(folder / "config.json", lambda config: config.update(self_attn_every_n_layers=3))
    assert f"{EXPERT}layers.2.self_attn.k_proj.weight" in refusal(folder)


@pytest.mark.parametrize(
    "name",
    [
        "model.state_proj.bias",
        "model.action_time_mlp_in.weight",
        f"{EXPERT}layers.3.self_attn.v_proj.weight",
        f"{VLM}connector.modality_projection.proj.weight",
    ],
)
def test_a_missing_tensor(refusal, policy_copy, name):
    folder = policy_copy("usual")
    edit_tensors(folder / "model.safetensors", lambda tensors: tensors.pop(name))
    assert name in refusal(folder)


def test_statistics_under_the_base_models_names(refusal, policy_copy):
    def rename(tensors):
        for name in list(tensors):
            tensors[f"so100.buffer.{name}"] = tensors.pop(name)

    folder = policy_copy("usual")
    edit_tensors(next(folder.glob("policy_preprocessor_*")), rename)
    assert "has no observation.state.mean; a base model needs fine-tuning" in refusal(folder)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--discrete-state on", "--discrete-state on does not apply to smolvla"),
        ("--action-tokens 9", "it is for pi0-fast"),
        ("--random-weights", "name the shape smolvla"),
    ],
)
def test_flags_that_do_not_fit(refusal, policy_folder, flags, words):
    assert words in refusal(policy_folder("usual"), *flags.split())
