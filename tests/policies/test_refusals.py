"""Checkpoints and flags that would give wrong actions without an error."""

import json
import shutil

import pytest

from tests.policies.editing import edit_json, edit_tensors

PREPROCESSOR = "policy_preprocessor.json"
EXPERT = "model.paligemma_with_expert.gemma_expert.model."
TOWER = "model.paligemma_with_expert.paligemma.model.vision_tower.vision_model."


@pytest.mark.parametrize(
    ("key", "value"),
    [("use_peft", True), ("use_visual_memory", True), ("n_obs_steps", 2), ("type", "act")],
)
def test_an_option_that_is_not_implemented(refusal, policy_copy, key, value):
    folder = policy_copy("quantiles")
    edit_json(folder / "config.json", lambda config: config.update({key: value}))
    assert f"{key} is {json.dumps(value)}, but" in refusal(folder)


def test_a_camera_of_a_misspelt_type(refusal, policy_copy):
    folder = policy_copy("quantiles")
    config = folder / "config.json"
    config.write_text(config.read_text().replace('"VISUAL"', '"Visual"', 1))
    assert 'observation.images.wrist.type is "Visual", but a feature' in refusal(folder)


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda steps: steps.append({"registry_name": "crop"}), '"crop", but that step is not'),
        (lambda steps: steps.append({"class": "my.Step"}), '"my.Step", but that step is not'),
        (lambda steps: steps[3].pop("state_file"), "--norm-stats"),
        (lambda steps: steps.pop(3), "has no normalizer_processor"),
        (lambda steps: steps.pop(4), "has no pi05_prepare_state"),
        (lambda steps: steps[3]["config"]["norm_map"].update(VISUAL="MEAN_STD"), "images"),
        (lambda steps: steps[3]["config"]["norm_map"].update(STATE="QUANTILE10"), "state.q10"),
        (lambda steps: steps[3]["config"].update(norm_map={"state": "MIN_MAX"}), "type is one of"),
    ],
)
def test_a_processor_that_cannot_be_followed(refusal, policy_copy, change, words):
    folder = policy_copy("quantiles")
    edit_json(folder / PREPROCESSOR, lambda processor: change(processor["steps"]))
    assert words in refusal(folder)


def test_statistics_that_are_not_finite(refusal, policy_copy):
    folder = policy_copy("quantiles")
    path = next(folder.glob("policy_postprocessor_*"))
    edit_tensors(path, lambda tensors: tensors["action.q99"].fill_(float("nan")))
    assert "action.q99 is not finite" in refusal(folder)


@pytest.mark.parametrize(
    "name",
    [
        "model.time_mlp_out.bias",
        f"{EXPERT}layers.1.input_layernorm.dense.weight",
        f"{EXPERT}layers.2.mlp.up_proj.weight",
        f"{TOWER}encoder.layers.1.mlp.fc1.weight",
    ],
)
def test_a_missing_tensor(refusal, policy_copy, name):
    folder = policy_copy("quantiles")
    edit_tensors(folder / "model.safetensors", lambda tensors: tensors.pop(name))
    assert name in refusal(folder)


def test_plain_pi0(refusal, policy_copy):
    def change(tensors):
        tensors[f"{EXPERT}norm.weight"] = tensors.pop(f"{EXPERT}norm.dense.weight")

    folder = policy_copy("quantiles")
    edit_tensors(folder / "model.safetensors", change)
    assert "only pi0.5 is supported" in refusal(folder)


def test_a_jax_checkpoint(refusal, policy_copy):
    folder = policy_copy("droid")
    (folder / "model.safetensors").unlink()
    (folder / "params").mkdir()
    assert "is a JAX checkpoint; convert it" in refusal(folder, "--preset", "droid")


def test_statistics_that_are_absent_or_ambiguous(refusal, policy_copy):
    folder = policy_copy("libero")
    shutil.copytree(folder / "assets/physical-intelligence", folder / "assets/other")
    assert "choose one of these with --norm-stats" in refusal(folder)
    shutil.rmtree(folder / "assets")
    assert "holds no norm_stats.json" in refusal(folder, "--preset", "libero")


def test_a_tokenizer_that_is_absent_or_foreign(refusal, policy_copy, tmp_path):
    folder = policy_copy("quantiles")
    other = (folder / "tokenizer.json").rename(tmp_path / "other.json")
    assert "name the one from training with --tokenizer" in refusal(folder)
    edit_json(other, lambda tokenizer: tokenizer["model"]["vocab"].update(more=999))
    assert "not the one from training" in refusal(folder, "--tokenizer", other)
    weights = folder / "model.safetensors"
    assert "not a SentencePiece model" in refusal(folder, "--tokenizer", weights)


@pytest.mark.parametrize(
    ("name", "flags", "words"),
    [
        ("droid", "", "give --preset, or both --discrete-state and --delta-columns"),
        ("droid", "--discrete-state on --delta-columns none", "--image-keys and --state-key"),
        ("aloha", "--preset libero", "has a state of 8 values, but"),
        ("libero", "--preset droid", "has actions of 8 columns, but"),
        ("quantiles", "--action-dim 7", "--action-dim is 7, but"),
        ("quantiles", "--delta-columns 0,6", "the relative column 6"),
        ("quantiles", "--executed-actions 3", "only with --overlap"),
        ("quantiles", "--reasoning off", "does not apply to pi0.5; it is for qwen-drive-1.0"),
    ],
)
def test_flags_that_do_not_fit(refusal, policy_folder, name, flags, words):
    assert words in refusal(policy_folder(name), *flags.split())


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--prompt-tokens 3", "--prompt-tokens must be from"),
        ("--prompt-tokens 101", "to 100 for this policy"),
        ("--workloads c8", "--workloads is for a language model"),
        ("--random-weights", "name the shape pi0.5"),
        ("--overlap warm-start", "give --executed-actions"),
        ("--image-keys a,b,c --frame-width 4096 --frame-height 4096", "over the limit"),
    ],
)
def test_a_benchmark_that_cannot_run(refusal, policy_folder, flags, words):
    assert words in refusal(policy_folder("quantiles"), *flags.split(), command="bench")


def test_the_built_in_shape(refusal):
    assert "add --random-weights" in refusal("PI0.5")
    assert "for trained weights" in refusal("pi0.5", "--random-weights", "--norm-stats", "a.json")


def test_policies_and_other_models_do_not_mix(refusal, policy_folder, tiny_checkpoint):
    policy, chat = policy_folder("quantiles"), tiny_checkpoint("llama")
    assert "is a robot policy and cannot chat" in refusal(policy, "--prompt", "Hi", command="run")
    assert "needs a sloop serve of its own" in refusal(policy, chat)
    assert "need a policy" in refusal(chat, "--preset", "libero")
    assert "need a policy" in refusal(chat, "--flow-steps", 1, command="bench")
    assert "for a robot policy" in refusal(chat, "--prompt-tokens", 9, command="bench")
