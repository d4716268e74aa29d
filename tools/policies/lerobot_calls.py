"""Takes a case's observations through one of LeRobot's policies."""

from contextlib import ExitStack
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from lerobot.policies.factory import make_pre_post_processors
from lerobot.policies.rtc.relative import reanchor_relative_rtc_prefix

from tools.policies import checkpoints
from tools.policies.cases import EXECUTED_ACTIONS, INFERENCE_DELAY, Case


def load_processors(config: Any, folder: Any, tokenizer: Any) -> Any:
    overrides = {"tokenizer_processor": {"tokenizer": tokenizer}}
    return make_pre_post_processors(config, str(folder), preprocessor_overrides=overrides)


def shrink_paligemma(module: Any, vocabulary: int, patches: ExitStack) -> None:
    """LeRobot knows only the published sizes. `module` is the one that defines the policy."""
    paligemma = module.PaliGemmaForConditionalGenerationWithPiGemma

    def small_gemma(variant: str) -> Any:
        stack = checkpoints.BACKBONE if variant == "gemma_2b" else checkpoints.EXPERT
        return module.GemmaConfig(
            stack.hidden, stack.layers, stack.mlp_width, checkpoints.HEADS, 1, checkpoints.HEAD_SIZE
        )

    def small_paligemma(config: Any) -> Any:
        config.text_config.vocab_size = vocabulary
        config.vision_config.hidden_size = checkpoints.VISION.hidden
        config.vision_config.image_size = checkpoints.IMAGE_SIDE
        config.vision_config.intermediate_size = checkpoints.VISION.mlp_width
        config.vision_config.num_hidden_layers = checkpoints.VISION.layers
        config.vision_config.projection_dim = checkpoints.BACKBONE.hidden
        return paligemma(config=config)

    patches.enter_context(
        patch.multiple(
            module,
            get_gemma_config=small_gemma,
            PaliGemmaForConditionalGenerationWithPiGemma=small_paligemma,
        )
    )


def lerobot_batch(observation: dict[str, Any]) -> dict[str, Any]:
    batch: dict[str, Any] = {"task": observation["prompt"]}
    for key, value in observation.items():
        if np.ndim(value) == 3:
            image = value.transpose(2, 0, 1) / 255 if value.dtype == np.uint8 else value
            batch[key] = torch.tensor(image, dtype=torch.float32)[None]
    return batch | {"observation.state": torch.tensor(observation["observation.state"]).float()}


def warm_step(previous: torch.Tensor) -> Any:
    """LeRobot has no warm start, so this replaces its sampler."""

    def integrate(denoise: Any, noise: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
        horizon = noise.shape[1]
        rows = torch.arange(EXECUTED_ACTIONS, EXECUTED_ACTIONS + horizon).clamp(max=horizon - 1)
        start = (previous[:, rows] + noise) / 2
        return start - denoise(start, torch.tensor([0.5])) / 2

    return integrate


def run_flow(
    case: Case,
    policy: Any,
    processors: Any,
    module: Any,
    patches: ExitStack,
    relative: bool = False,
) -> Any:
    """Returns the last call's actions. `module` is the one that defines the policy."""
    before, after = processors
    sampled: list[torch.Tensor] = []
    sample = policy.model.sample_actions

    def sample_and_keep(*arguments: Any, **options: Any) -> torch.Tensor:
        sampled.append(sample(*arguments, **options))
        return sampled[-1]

    policy.model.sample_actions = sample_and_keep
    actions = None
    for observation in case.observations():
        batch = lerobot_batch(observation)
        options: dict[str, Any] = {"noise": torch.from_numpy(observation["noise"])[None]}
        if actions is not None and case.overlap == "warm-start":
            patches.enter_context(patch.object(module, "euler_integrate", warm_step(sampled[-1])))
        elif actions is not None:
            rest = sampled[-1][0, EXECUTED_ACTIONS:, : actions.shape[1]]
            if relative:
                state = batch["observation.state"]
                rest = reanchor_relative_rtc_prefix(
                    actions[EXECUTED_ACTIONS:], state, *before.steps[2:4], "cpu"
                )
            options |= {"prev_chunk_left_over": rest, "inference_delay": INFERENCE_DELAY}
        actions = after(policy.predict_action_chunk(before(batch), **options))[0]
    return np.asarray(actions)
