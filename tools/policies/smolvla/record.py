"""Records LeRobot's SmolVLA for tests/policies. Run it as a module, where LeRobot is installed."""

import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any
from unittest.mock import Mock, patch

import torch
from lerobot.configs import PreTrainedConfig
from lerobot.policies.rtc.configuration_rtc import RTCConfig
from lerobot.policies.smolvla import modeling_smolvla, smolvlm_with_expert
from safetensors.torch import load_file
from transformers import PreTrainedTokenizerFast, SmolVLMConfig

from tools.policies.cases import Case
from tools.policies.common import make_record, write_records
from tools.policies.lerobot_calls import load_processors, run_flow
from tools.policies.smolvla import checkpoints


def small_vlm() -> Any:
    """SmolVLM2-500M's config, but for the sizes."""
    vision, text = checkpoints.VISION, checkpoints.BACKBONE
    return SmolVLMConfig(
        scale_factor=checkpoints.MERGE_SIDE,
        tie_word_embeddings=False,
        pad_token_id=0,
        vision_config={
            "hidden_size": vision.hidden,
            "intermediate_size": vision.mlp_width,
            "num_hidden_layers": vision.layers,
            "num_attention_heads": vision.hidden // checkpoints.HEAD_SIZE,
            "patch_size": checkpoints.PATCH_SIDE,
            "image_size": checkpoints.PATCH_SIDE * checkpoints.PATCHES_ACROSS,
        },
        text_config={
            "model_type": "llama",
            "hidden_size": text.hidden,
            "intermediate_size": text.mlp_width,
            "num_hidden_layers": text.layers,
            "num_attention_heads": checkpoints.HEADS,
            "num_key_value_heads": checkpoints.KV_HEADS,
            "head_dim": checkpoints.HEAD_SIZE,
            "vocab_size": checkpoints.VOCABULARY,
            "rms_norm_eps": 1e-5,
            "rope_theta": 100000,
        },
    )


def run_reference(case: Case, folder: Path, rounded: bool) -> Any:
    """With `rounded`, each tensor has the type that it is stored in, as a published model has."""
    config = PreTrainedConfig.from_pretrained(folder)
    config.rtc_config = RTCConfig()
    processor = Mock(tokenizer=Mock(fake_image_token_id=0, global_image_token_id=0))
    with patch.multiple(
        smolvlm_with_expert,
        AutoConfig=Mock(from_pretrained=lambda _: small_vlm()),
        AutoProcessor=Mock(from_pretrained=lambda _: processor),
    ):
        policy = modeling_smolvla.SmolVLAPolicy.from_pretrained(folder, config=config, strict=True)
    stored = load_file(folder / "model.safetensors")
    for name, parameter in policy.named_parameters():
        parameter.data = parameter.data.to(stored[name].dtype if rounded else torch.float32)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_file=str(folder / "tokenizer.json"),
        pad_token="<|im_end|>",
        truncation_side="left",  # As SmolVLM2's tokenizer_config.json has it.
    )
    with ExitStack() as patches:
        processors = load_processors(config, folder, tokenizer)
        return run_flow(case, policy, processors, modeling_smolvla, patches)


def main() -> None:
    records = {}
    for name, case in checkpoints.CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder = checkpoints.write_smolvla(case.checkpoint, Path(scratch))
            exact = run_reference(case, folder, rounded=False)
            records[name] = make_record(exact, run_reference(case, folder, rounded=True))
    write_records("smolvla", records)


if __name__ == "__main__":
    main()
