"""pi0-FAST, from raw observation to tokens and actions, against what LeRobot gave."""

import functools
import json
import shutil

import numpy as np
import pytest

from tests.policies.editing import edit_json, edit_tensors
from tools.policies.checkpoints import BACKBONE
from tools.policies.common import read_records
from tools.policies.pi0_fast.checkpoints import ACTION_ROLE, CASES, MOST_WRITTEN, write_pi0_fast

RECORDS = read_records("pi0_fast")
PIECES = "action_tokenizer/bpe_tokenizer/tokenizer.json"


@pytest.fixture(scope="module")
def policy_folder(tmp_path_factory):
    return functools.cache(lambda name: write_pi0_fast(name, tmp_path_factory.mktemp(name)))


@pytest.fixture
def reply_to(serve_policy, policy_folder):
    def call(name, *flags, device="cpu", folder=None):
        case = CASES[name]
        with serve_policy(
            folder or policy_folder(case.checkpoint), *flags, device=device
        ) as server:
            return server.robot().infer(*case.observations())

    return call


def assert_recorded(reply, name):
    """The same tokens are the same actions, so the reference has no BF16 error to allow for."""
    assert reply["action_tokens"].tolist() == RECORDS[name]["tokens"]
    np.testing.assert_allclose(reply["actions"], RECORDS[name]["actions"], atol=2e-5)


# The second robot lacks a camera, which LeRobot masks.
@pytest.mark.parametrize(
    ("checkpoint", "flags"),
    [("usual", []), ("relative", ["--image-keys", "observation.images.front"])],
)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_tokens_and_actions_match(
    serve_policy, policy_folder, kernel_sets, checkpoint, flags, device
):
    kernel_sets(device)
    names = [name for name, case in CASES.items() if case.checkpoint == checkpoint]
    with serve_policy(policy_folder(checkpoint), *flags, device=device) as server:
        robot = server.robot()
        assert "noise_shape" not in robot.get_server_metadata()
        for name in names * 2:
            assert_recorded(robot.infer(*CASES[name].observations()), name)


def test_the_cases_end_in_both_ways():
    assert len(RECORDS["closed"]["tokens"]) < len(RECORDS["unclosed"]["tokens"]) == MOST_WRITTEN


def test_a_wrong_setting_would_show(reply_to):
    tokens = reply_to("unclosed", "--early-lerobot")["action_tokens"]
    assert tokens.tolist() != RECORDS["unclosed"]["tokens"]


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_wrong_guess_at_the_opening_leaves_no_trace(reply_to, policy_copy, kernel_sets, device):
    """The network now goes from the prefix straight to the actions."""
    kernel_sets(device)
    folder = policy_copy("usual")
    layers = "model.paligemma_with_expert.paligemma.model.language_model.layers."
    down = f"{layers}{BACKBONE.layers - 1}.mlp.down_proj.weight"

    def skip_roles(tensors):
        tensors[down][[1, ACTION_ROLE], 0] = tensors[down][[ACTION_ROLE, 1], 0]

    edit_tensors(folder / "model.safetensors", skip_roles)
    edit_json(
        folder / "config.json", lambda config: config.update(validate_action_token_prefix=False)
    )
    # With room for fewer tokens, fewer are guessed.
    short, long = (
        reply_to("unclosed", "--action-tokens", most, folder=folder, device=device)["action_tokens"]
        for most in (3, 4)
    )
    assert short[0] != RECORDS["unclosed"]["tokens"][0]
    assert long[:3].tolist() == short.tolist()


def test_an_action_tokenizer_in_the_older_layout(reply_to, refusal, policy_copy, tmp_path):
    folder = policy_copy("usual")
    (folder / PIECES).rename(folder / "action_tokenizer/tokenizer.json")
    elsewhere = shutil.move(folder / "action_tokenizer", tmp_path / "fast")
    assert "with --action-tokenizer" in refusal(folder)
    assert "is no action tokenizer" in refusal(folder, "--action-tokenizer", folder)
    assert_recorded(reply_to("closed", "--action-tokenizer", elsewhere, folder=folder), "closed")


def test_swapped_cameras_are_refused(refusal, policy_copy):
    swapped = "observation.images.front,observation.images.wrist"
    assert "another order" in refusal(policy_copy("usual"), "--image-keys", swapped)


def test_two_names_for_the_action_tokenizer(refusal, policy_copy, tmp_path):
    folder = policy_copy("usual")
    refitted = str((folder / "action_tokenizer").rename(tmp_path / "refitted"))
    edit_json(folder / "config.json", lambda config: config.update(action_tokenizer_name=refitted))
    assert '"lerobot/fast-action-tokenizer", but config.json names' in refusal(folder)


def test_tokens_that_are_no_actions(reply_to, policy_copy):
    folder = policy_copy("usual")
    with pytest.raises(RuntimeError, match="which hold no action"):
        reply_to("unclosed", "--action-tokens", 3, folder=folder)

    def halve_characters(tokenizer):
        vocabulary = tokenizer["model"]["vocab"]
        tokenizer["model"]["vocab"] = {f"Â{name}Â": index for name, index in vocabulary.items()}

    edit_json(folder / PIECES, halve_characters)
    with pytest.raises(RuntimeError, match="is no character"):
        reply_to("unclosed", folder=folder)
    edit_json(folder / "config.json", lambda config: config.update(fast_skip_tokens=128))
    with pytest.raises(RuntimeError, match="is no action token"):
        reply_to("unclosed", folder=folder)
    head = "model.paligemma_with_expert.paligemma.lm_head.weight"
    edit_tensors(folder / "model.safetensors", lambda tensors: tensors[head][:, 1].zero_())
    with pytest.raises(RuntimeError, match='do not start with "Action: "'):
        reply_to("unclosed", folder=folder)


@pytest.mark.parametrize(("key", "value"), [("temperature", 0.7), ("n_action_steps", 5)])
def test_an_option_that_cannot_be_followed(refusal, policy_copy, key, value):
    folder = policy_copy("usual")
    edit_json(folder / "config.json", lambda config: config.update({key: value}))
    assert f"{key} is {value}, but" in refusal(folder)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--overlap warm-start", "--overlap does not apply"),
        ("--flow-steps 2", "--flow-steps does not apply"),
        ("--discrete-state off", "--discrete-state off does not apply"),
    ],
)
def test_flags_that_do_not_fit(refusal, policy_folder, flags, words):
    assert words in refusal(policy_folder("usual"), *flags.split())


def test_the_benchmark_times_the_prefix_and_the_tokens(sloop, policy_folder):
    flags = ["--device", "cpu", "--runs", 3, "--action-tokens", 5, "--profile", "--json"]
    report = json.loads(sloop("bench", policy_folder("usual"), *flags).stdout)
    assert report["action_tokens"] == 5
    prefix, token, network = (
        report[f"{name}_ms"]["runs"] for name in ("prefix", "token", "network")
    )
    np.testing.assert_allclose(np.add(prefix, np.multiply(token, 5)), network)
    # One step for "Action: " and the token after it, and one more.
    assert {op["op"]: op["calls"] for op in report["profile"]}["sample"] == 2
