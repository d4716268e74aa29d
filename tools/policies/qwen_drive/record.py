"""Records what our PyTorch reference gives for each Qwen-Drive case, from raw scene to trajectory.

The vision-language model is transformers' Qwen3.5. The steps around it follow the authors' code.
"""

import copy
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from numpy.typing import NDArray
from PIL import Image
from safetensors.torch import load_file
from tokenizers import Tokenizer
from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

from tools.policies.common import make_record, write_records
from tools.policies.qwen_drive.checkpoints import (
    CASES,
    CONFIG,
    FRAMES,
    TEXT,
    VIEWS,
    Case,
    write_checkpoint,
)
from tools.policies.qwen_drive.planner import Planner

Floats = NDArray[np.floating[Any]]
COMMANDS = ("GO STRAIGHT", "TURN LEFT", "TURN RIGHT")
# The checkpoint was trained on these words, the full-width colon included.
PREAMBLE = (
    "The input images are organized by camera view. Each view contains 4 temporal frames captured "
    "at 0.5s intervals (frame 0 at t-1.5s, frame 3 is the current frame at t=0s).\n1. Historical "
    "trajectories (x, y, heading) in the current frame's ego coordinate system. Positive x points "
    "forward, positive y points left, and a positive heading indicates a left turn：\n"
)
REQUEST = "\n\nGive a one-sentence brief reasoning of the ego's future driving decision ONLY."
ENDS = [0, 2]


def wrap_headings(poses: Floats) -> Floats:
    return np.column_stack([poses[:, :2], np.angle(np.exp(1j * poses[:, 2]))])


def cut_frame(pixels: NDArray[np.uint8], is_current: bool) -> Any:
    side = CONFIG["image_patch_size"]
    most = CONFIG["current_image_pixels" if is_current else "history_image_pixels"]
    processor = Qwen2VLImageProcessorPil(
        patch_size=side,
        size={"shortest_edge": 4 * (2 * side) ** 2, "longest_edge": most},
        image_mean=[0.5] * 3,
        image_std=[0.5] * 3,
    )
    return processor(images=[Image.fromarray(pixels)], return_tensors="pt")


def instruction(scene: dict[str, Any]) -> str:
    times = ("t-1.5s", "t-1.0s", "t-0.5s", "t-0s")
    poses = "".join(
        f" -{time}: ({x:.4f}, {y:.4f}, {heading:.4f});\n"
        for time, (x, y, heading) in zip(times, scene["history"][::5], strict=True)
    )
    return f"{PREAMBLE}{poses}2. Active navigation command: [{COMMANDS[scene['nav_command']]}]"


def prompt_pieces(scene: dict[str, Any], frames: list[Any], request: str) -> list[str]:
    """Each is tokenised alone."""
    pieces = ["<|im_start|>", "user", "\n"]
    for index, cut in enumerate(frames):
        if index % FRAMES == 0:
            pieces.append(f"<{VIEWS[index // FRAMES].replace('_', ' ').upper()} VIEW>")
        blocks = "<|image_pad|>" * (len(cut["pixel_values"]) // 4)
        pieces += [f"frame: {index % FRAMES}", f"<|vision_start|>{blocks}<|vision_end|>"]
    pieces.append((scene.get("instruction_text") or instruction(scene)) + request)
    return [*pieces, "<|im_end|>", "\n", "<|im_start|>", "assistant", "\n"]


def describe_car(scene: dict[str, Any]) -> dict[str, torch.Tensor]:
    poses = wrap_headings(scene["history"] - scene["history"][0])[1:] / CONFIG["trajectory_scale"]
    command = np.eye(len(COMMANDS))[scene["nav_command"]]
    status = [scene[key] for key in ("ego_velocity", "ego_acceleration", "driving_command")]
    inputs = {
        "history_encoder": np.append(poses, command),
        "history_velocity_encoder": scene["history_velocity"].ravel(),
        "history_acceleration_encoder": scene["history_acceleration"].ravel(),
        "nav_mlp": command,
        "ego_mlp": np.concatenate(status),
    }
    return {name: torch.from_numpy(values) for name, values in inputs.items()}


def load_model(folder: Path, dtype: torch.dtype) -> Any:
    config = transformers.AutoConfig.for_model(**copy.deepcopy(CONFIG["vlm_config"]))
    model = transformers.Qwen3_5ForConditionalGeneration(config).eval()
    stored = load_file(folder / "model.safetensors")
    model.load_state_dict({name.removeprefix("vlm."): stored[name] for name in stored})
    for parameter in model.parameters():  # RoPE's buffers stay in FP32.
        parameter.data = parameter.data.to(dtype)
    return model


def with_kinds(tokens: list[int]) -> dict[str, torch.Tensor]:
    row = torch.tensor([tokens])
    is_image = row == CONFIG["vlm_config"]["image_token_id"]
    return {"input_ids": row, "mm_token_type_ids": is_image.long()}


def reason(model: Any, prompt: list[int], images: dict[str, Any]) -> list[int]:
    result = model.generate(
        **with_kinds(prompt),
        **images,
        do_sample=False,
        min_new_tokens=CONFIG["min_reasoning_tokens"],
        max_new_tokens=CONFIG["max_reasoning_tokens"],
        eos_token_id=ENDS,
        return_dict_in_generate=True,
        output_scores=True,
    )
    if -torch.cat(result.scores).topk(2).values.diff().max() < 0.1:
        raise ValueError("two tokens are so close that rounding could swap them")
    return [token for token in result.sequences[0, len(prompt) :].tolist() if token not in ENDS]


@torch.no_grad()
def plan(folder: Path, case: Case, dtype: torch.dtype) -> tuple[Floats, str]:
    (scene,) = case.observations()
    frames = [
        cut_frame(scene["images"][view][str(index)], index == FRAMES - 1)
        for view in VIEWS
        for index in range(FRAMES)
    ]
    images = {key: torch.cat([cut[key] for cut in frames]) for key in frames[0]}
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    pieces = prompt_pieces(scene, frames, REQUEST if case.reasons else "")
    prompt = [token for piece in pieces for token in tokenizer.encode(piece).ids]

    model = load_model(folder, dtype)
    written = reason(model, prompt, images) if case.reasons else []
    inputs = with_kinds([*prompt, *written, *tokenizer.encode("<|im_end|>\n").ids])
    cache = model(**inputs, **images, use_cache=True).past_key_values
    layers = zip(cache.layers, TEXT["layer_types"], strict=True)
    scenes = [layer for layer, kind in layers if kind == "full_attention"]
    positions, _ = model.model.get_rope_index(**inputs, image_grid_thw=images["image_grid_thw"])

    tensors = load_file(folder / case.planner / "model.safetensors")
    planner = Planner(CONFIG["expert_config"], tensors, dtype)
    points = torch.from_numpy(scene["noise"])
    for step in range(case.steps):
        time = step / case.steps
        end = planner.predict(points, time, describe_car(scene), scenes, int(positions.max()) + 1)
        points = points + (end - points) / max(1 - time, CONFIG["min_one_minus_t"]) / case.steps
    return wrap_headings(points.numpy() * CONFIG["trajectory_scale"]), tokenizer.decode(written)


def main() -> None:
    records = {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = write_checkpoint(Path(scratch))
        for name, case in CASES.items():
            exact, reasoning = plan(folder, case, torch.float32)
            rounded, _ = plan(folder, case, torch.bfloat16)
            records[name] = make_record(exact, rounded) | {"reasoning": reasoning}
    write_records("qwen_drive", records)


if __name__ == "__main__":
    main()
