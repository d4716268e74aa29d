"""Records the references' actions for tests/policies. Run it as a module.

It needs an environment of its own, with LeRobot and openpi; docs/robots.md describes it. The
network is always LeRobot's. For openpi's checkpoints, openpi's transforms stand around it.
"""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies.pi05 import modeling_pi05
from lerobot.policies.rtc.configuration_rtc import RTCConfig
from lerobot.processor import TransitionKey
from openpi import transforms
from openpi.models import tokenizer as openpi_tokenizer
from openpi.models.model import ModelType
from openpi.policies import aloha_policy, droid_policy, libero_policy
from openpi.shared import normalize
from safetensors.torch import load_file
from transformers import PreTrainedTokenizerFast

from tools.policies import checkpoints
from tools.policies.cases import (
    CASES,
    OPENPI_HORIZONS,
    Case,
)
from tools.policies.common import make_record, write_records
from tools.policies.lerobot_calls import load_processors, run_flow, shrink_paligemma


def shrink_lerobot(patches: ExitStack) -> None:
    expert = modeling_pi05.PiGemmaForCausalLM

    def small_expert(config: Any) -> Any:
        config.vocab_size = checkpoints.VOCABULARY
        return expert(config=config)

    shrink_paligemma(modeling_pi05, checkpoints.VOCABULARY, patches)
    patches.enter_context(patch.object(modeling_pi05, "PiGemmaForCausalLM", small_expert))


def load_policy(folder: Path, config: Any) -> Any:
    policy = modeling_pi05.PI05Policy.from_pretrained(folder, config=config)
    # Its loader only warns of what is missing, and goes on with random weights.
    stored = {name.removeprefix("model.") for name in load_file(folder / "model.safetensors")}
    wanted = {name for name in policy.model.state_dict() if "embed_tokens" not in name}
    if stored != wanted:
        raise ValueError(f"LeRobot's tensors differ from ours in {sorted(stored ^ wanted)}")
    return policy.eval()


def emulate_early_lerobot(patches: ExitStack, before: Any) -> None:
    """The two things that 0.4.4 does otherwise."""
    resize = modeling_pi05.resize_with_pad_torch

    def resize_on_minus_one(image: torch.Tensor, *size: int) -> torch.Tensor:
        return resize(image, *size) + resize(torch.ones_like(image), *size).round() - 1

    def pad_state(index: int, transition: dict[Any, Any]) -> None:
        if type(before.steps[index]).__name__ == "NormalizerProcessorStep":
            observation = transition[TransitionKey.OBSERVATION]
            observation["observation.state"] = modeling_pi05.pad_vector(
                observation["observation.state"], checkpoints.NETWORK_COLUMNS
            )

    patches.enter_context(patch.object(modeling_pi05, "resize_with_pad_torch", resize_on_minus_one))
    before.register_after_step_hook(pad_state)


def run_lerobot(case: Case, folder: Path, precision: str, patches: ExitStack) -> Any:
    config = PreTrainedConfig.from_pretrained(folder)
    config.dtype = precision
    config.rtc_config = config.rtc_config or RTCConfig()
    policy = load_policy(folder, config)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"), pad_token="<pad>"
    )
    before, after = load_processors(config, folder, tokenizer)
    if case.early_lerobot:
        emulate_early_lerobot(patches, before)

    relative = checkpoints.LEROBOT[case.checkpoint].relative
    return run_flow(case, policy, (before, after), modeling_pi05, patches, relative)


def robot_transforms(robot: str) -> tuple[Any, list[Any]]:
    """As openpi's configs pi05_libero, pi05_droid and pi05_aloha have them."""
    if robot == "libero":
        return libero_policy.LiberoInputs(ModelType.PI05), [libero_policy.LiberoOutputs()]
    if robot == "droid":
        return droid_policy.DroidInputs(ModelType.PI05), [droid_policy.DroidOutputs()]
    absolute = transforms.AbsoluteActions(transforms.make_bool_mask(6, -1, 6, -1))
    return aloha_policy.AlohaInputs(), [absolute, aloha_policy.AlohaOutputs()]


def run_openpi(case: Case, folder: Path, precision: str, patches: ExitStack) -> Any:
    robot, side = case.checkpoint, checkpoints.IMAGE_SIDE
    patches.enter_context(
        patch.object(
            openpi_tokenizer.download, "maybe_download", return_value=folder / "tokenizer.model"
        )
    )
    statistics = normalize.load(folder / "assets" / checkpoints.OPENPI[robot][0])
    robot_input, robot_outputs = robot_transforms(robot)
    before = [
        robot_input,
        transforms.Normalize(statistics, use_quantiles=True),
        transforms.ResizeImages(side, side),
        transforms.TokenizePrompt(openpi_tokenizer.PaligemmaTokenizer(200), robot != "libero"),
        transforms.PadStatesAndActions(checkpoints.NETWORK_COLUMNS),
    ]
    after = [transforms.Unnormalize(statistics, use_quantiles=True), *robot_outputs]

    (observation,) = case.observations()
    inputs = transforms.compose(before)(dict(observation))
    horizon = OPENPI_HORIZONS[robot]
    config = modeling_pi05.PI05Config(
        dtype=precision,
        device="cpu",
        chunk_size=horizon,
        n_action_steps=horizon,
        image_resolution=(side, side),
    )
    images = [torch.tensor(image).permute(2, 0, 1) for image in inputs["image"].values()]
    chunk = load_policy(folder, config).model.sample_actions(
        [image[None] / 255 * 2 - 1 for image in images],
        [torch.tensor([bool(mask)]) for mask in inputs["image_mask"].values()],
        torch.tensor(inputs["tokenized_prompt"])[None],
        torch.tensor(inputs["tokenized_prompt_mask"])[None],
        noise=torch.from_numpy(observation["noise"])[None],
    )
    outputs = {"state": inputs["state"], "actions": chunk[0].numpy()}
    return transforms.compose(after)(outputs)["actions"]


def run_reference(case: Case, folder: Path, precision: str) -> Any:
    with ExitStack() as patches:
        shrink_lerobot(patches)
        run = run_openpi if case.checkpoint in checkpoints.OPENPI else run_lerobot
        return run(case, folder, precision, patches)


def main() -> None:
    records = {}
    for name, case in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = checkpoints.write_policy(case.checkpoint, Path(scratch))
            exact = run_reference(case, folder, "float32")
            records[name] = make_record(exact, run_reference(case, folder, "bfloat16"))
    write_records("pi05", records)


if __name__ == "__main__":
    main()
