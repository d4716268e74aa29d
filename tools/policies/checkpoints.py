"""Small pi0.5 checkpoints with random weights, laid out as LeRobot and openpi save them.

The same name always gives the same files, since the references' outputs for them are recorded.
"""

import io
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import sentencepiece
import torch
from numpy.typing import NDArray
from safetensors.torch import save_file
from tokenizers import Tokenizer, decoders, models, normalizers, processors

from tools.policies.common import generator_for, linear, write_json

VOCABULARY = 330
NETWORK_COLUMNS = 32
IMAGE_SIDE = 70
PATCH_SIDE = 14
HEADS = 3
HEAD_SIZE = 24
TASKS = [
    "put the red block in the bowl",
    "open the top drawer and take out the cup",
    "fold the towel, then push it to the left",
]


@dataclass(frozen=True)
class Stack:
    layers: int
    hidden: int
    mlp_width: int


VISION = Stack(layers=2, hidden=96, mlp_width=136)
BACKBONE = Stack(layers=3, hidden=80, mlp_width=168)
EXPERT = Stack(layers=3, hidden=44, mlp_width=72)


@dataclass(frozen=True)
class LeRobotRecipe:
    mode: str
    relative: bool = False
    renames: dict[str, str] = field(default_factory=dict)
    config: dict[str, Any] = field(default_factory=dict)


# Not in alphabetical order, which must not be taken for the cameras'.
CAMERAS = ["observation.images.wrist", "observation.images.front"]
JOINTS = ["pan", "lift", "elbow", "Left_Gripper", "roll", "slide"]
LEROBOT = {
    "quantiles": LeRobotRecipe("QUANTILES"),
    "min_max": LeRobotRecipe("MIN_MAX", config={"num_inference_steps": 4, "max_period": 2.0}),
    "relative": LeRobotRecipe(
        "MEAN_STD",
        relative=True,
        renames={"observation.images.hand": CAMERAS[0]},
        config={
            "rtc_config": {
                "prefix_attention_schedule": "EXP",
                "execution_horizon": 7,
                "max_guidance_weight": 5.0,
            }
        },
    ),
}
LEROBOT_HORIZON = 12
# The folder of a robot's statistics, and the widths of its state and its actions.
OPENPI = {
    "libero": ("physical-intelligence/libero", 8, 7),
    "droid": ("droid", 8, 8),
    "aloha": ("trossen", 14, 14),
}


def vision_shapes(
    prefix: str, stack: Stack, patch_side: int, across: int
) -> Iterator[tuple[str, Any]]:
    width = stack.hidden
    yield f"{prefix}embeddings.patch_embedding.weight", (width, 3, patch_side, patch_side)
    yield f"{prefix}embeddings.patch_embedding.bias", (width,)
    yield f"{prefix}embeddings.position_embedding.weight", (across**2, width)
    norms = [f"{prefix}post_layernorm"]
    for index in range(stack.layers):
        layer = f"{prefix}encoder.layers.{index}."
        norms += [f"{layer}layer_norm1", f"{layer}layer_norm2"]
        for name in ("q", "k", "v", "out"):
            yield from linear(f"{layer}self_attn.{name}_proj", width, width, bias=True)
        yield from linear(f"{layer}mlp.fc1", stack.mlp_width, width, bias=True)
        yield from linear(f"{layer}mlp.fc2", width, stack.mlp_width, bias=True)
    for norm in norms:
        yield from ((f"{norm}.{part}", (width,)) for part in ("weight", "bias"))


def gemma_shapes(prefix: str, stack: Stack, adaptive: bool) -> Iterator[tuple[str, Any]]:
    norms = [f"{prefix}norm"]
    for index in range(stack.layers):
        layer = f"{prefix}layers.{index}."
        norms += [f"{layer}input_layernorm", f"{layer}post_attention_layernorm"]
        for name, heads in (("q", HEADS), ("k", 1), ("v", 1)):
            yield from linear(f"{layer}self_attn.{name}_proj", heads * HEAD_SIZE, stack.hidden)
        yield from linear(f"{layer}self_attn.o_proj", stack.hidden, HEADS * HEAD_SIZE)
        yield from linear(f"{layer}mlp.gate_proj", stack.mlp_width, stack.hidden)
        yield from linear(f"{layer}mlp.up_proj", stack.mlp_width, stack.hidden)
        yield from linear(f"{layer}mlp.down_proj", stack.hidden, stack.mlp_width)
    for norm in norms:
        if adaptive:
            yield from linear(f"{norm}.dense", 3 * stack.hidden, stack.hidden, bias=True)
        else:
            yield f"{norm}.weight", (stack.hidden,)


def paligemma_shapes(vocabulary: int) -> Iterator[tuple[str, Any]]:
    paligemma = "paligemma_with_expert.paligemma."
    projector = f"{paligemma}model.multi_modal_projector.linear"
    yield from vision_shapes(
        f"{paligemma}model.vision_tower.vision_model.", VISION, PATCH_SIDE, IMAGE_SIDE // PATCH_SIDE
    )
    yield from linear(projector, BACKBONE.hidden, VISION.hidden, bias=True)
    yield from gemma_shapes(f"{paligemma}model.language_model.", BACKBONE, adaptive=False)
    yield from linear(f"{paligemma}lm_head", vocabulary, BACKBONE.hidden)


def tensor_shapes() -> Iterator[tuple[str, Any]]:
    expert = "paligemma_with_expert.gemma_expert."
    yield from paligemma_shapes(VOCABULARY)
    yield from gemma_shapes(f"{expert}model.", EXPERT, adaptive=True)
    yield from linear(f"{expert}lm_head", VOCABULARY, EXPERT.hidden)
    yield from linear("action_in_proj", EXPERT.hidden, NETWORK_COLUMNS, bias=True)
    yield from linear("action_out_proj", NETWORK_COLUMNS, EXPERT.hidden, bias=True)
    for name in ("time_mlp_in", "time_mlp_out"):
        yield from linear(name, EXPERT.hidden, EXPERT.hidden, bias=True)


def random_tensor(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    values = generator_for(name).standard_normal(shape)
    if len(shape) == 1:
        is_gain = "vision_tower" in name and "norm" in name and name.endswith("weight")
        values = 0.3 * values + is_gain
        if name.endswith("dense.bias"):
            values[-EXPERT.hidden :] += 1  # Open gates let the observation through.
    else:
        # Sharp attention, and a strong time, make the actions depend on every input.
        gain = 2 if "k_proj" in name or "time_mlp" in name else 1
        values *= gain / np.sqrt(values[0].size)
    return torch.from_numpy(values.astype(np.float32))


def write_weights(folder: Path, root: str, mixed: bool) -> None:
    """With `mixed`, only the Gemmas' matrices are BF16, as LeRobot saves them."""
    tensors = {}
    for name, shape in tensor_shapes():
        is_narrow = "_proj" in name and ".layers." in name and "vision" not in name
        tensor = random_tensor(name, shape)
        tensors[root + name] = tensor.bfloat16() if is_narrow or not mixed else tensor
    save_file(tensors, folder / "model.safetensors")


def train_pieces() -> bytes:
    """A SentencePiece model with PaliGemma's settings."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(f"Task: {task}, State: 12 -1 3456 7890; Action: " for task in TASKS),
        model_writer=model,
        model_type="bpe",
        vocab_size=VOCABULARY,
        byte_fallback=True,
        split_digits=True,
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        normalization_rule_name="identity",
        user_defined_symbols=["\n"],
        pad_id=0,
        eos_id=1,
        bos_id=2,
        unk_id=3,
        bos_piece="<bos>",
        eos_piece="<eos>",
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


def write_json_tokenizer(
    folder: Path, symbols: tuple[str, ...] = (), vocabulary: int = VOCABULARY
) -> None:
    """Each of the symbols is one token."""
    pieces = sentencepiece.SentencePieceProcessor(model_proto=train_pieces())
    ids = {pieces.id_to_piece(index): index for index in range(VOCABULARY)}
    for symbol in symbols:
        for end in range(1, len(symbol) + 1):
            ids.setdefault(symbol[end - 1], len(ids))
            ids.setdefault(symbol[:end], len(ids))
    ids |= {f"<loc{index:04}>": index for index in range(len(ids), vocabulary)}
    merges = [
        (piece[:cut], piece[cut:])
        for piece in ids
        for cut in range(1, len(piece))
        if piece[:cut] in ids and piece[cut:] in ids
    ]
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.decoder = decoders.Sequence([decoders.Replace("▁", " "), decoders.ByteFallback()])
    tokenizer.post_processor = processors.TemplateProcessing(
        single="<bos> $A", special_tokens=[("<bos>", 2)]
    )
    tokenizer.add_special_tokens(["<pad>", "<eos>", "<bos>", "<unk>"])
    tokenizer.save(str(folder / "tokenizer.json"))


def random_statistics(name: str, width: int) -> dict[str, NDArray[np.float32]]:
    generator = generator_for(name)
    mean = generator.uniform(-0.5, 0.5, width)
    spread = generator.uniform(0.5, 1.5, width)
    offsets = {"min": -2.5, "q01": -2.0, "mean": 0.0, "q99": 1.7, "max": 2.2}
    statistics = {kind: mean + offset * spread for kind, offset in offsets.items()}
    return {kind: row.astype(np.float32) for kind, row in (statistics | {"std": spread}).items()}


def write_processor(folder: Path, name: str, steps: dict[str, dict[str, Any]]) -> None:
    entries = []
    for index, (step, settings) in enumerate(steps.items()):
        entry: dict[str, Any] = {"registry_name": step, "config": settings}
        if step.endswith("normalizer_processor"):
            entry["state_file"] = f"{name}_step_{index}_{step}.safetensors"
            statistics = {
                f"{feature}.{kind}": torch.from_numpy(row)
                for feature in ("observation.state", "action")
                for kind, row in random_statistics(feature, len(JOINTS)).items()
            }
            save_file(statistics, folder / entry["state_file"])
        entries.append(entry)
    write_json(folder / f"{name}.json", {"name": name, "steps": entries})


def write_lerobot_config(
    folder: Path, family: str, mode: str, settings: dict[str, Any]
) -> dict[str, Any]:
    """Returns the settings of its normalisers."""
    cameras = [CAMERAS[0], "observation.images.empty_camera_0", CAMERAS[1]]
    inputs: dict[str, Any] = {key: {"type": "VISUAL", "shape": [3, 96, 128]} for key in cameras}
    inputs["observation.state"] = {"type": "STATE", "shape": [len(JOINTS)]}
    outputs = {"action": {"type": "ACTION", "shape": [len(JOINTS)]}}
    modes = {"VISUAL": "IDENTITY", "STATE": mode, "ACTION": mode}
    config = {
        "type": family,
        "input_features": inputs,
        "output_features": outputs,
        "device": "cpu",
        "chunk_size": LEROBOT_HORIZON,
        "n_action_steps": LEROBOT_HORIZON,
        "normalization_mapping": modes,
    }
    write_json(folder / "config.json", config | settings)
    return {"eps": 1e-8, "features": inputs | outputs, "norm_map": modes}


def write_lerobot(recipe: LeRobotRecipe, folder: Path) -> None:
    config = {"image_resolution": [IMAGE_SIDE, IMAGE_SIDE]} | recipe.config
    normalizer = write_lerobot_config(folder, "pi05", recipe.mode, config)
    relative = {"enabled": recipe.relative, "exclude_joints": ["gripper"], "action_names": JOINTS}
    before: dict[str, dict[str, Any]] = {
        "rename_observations_processor": {"rename_map": recipe.renames},
        "to_batch_processor": {},
        "relative_actions_processor": relative,
        "normalizer_processor": normalizer,
        "pi05_prepare_state_tokenizer_processor_step": {},
        "tokenizer_processor": {
            "max_length": 100,
            "padding": "max_length",
            "truncation": True,
            "tokenizer_name": "google/paligemma-3b-pt-224",
        },
        "device_processor": {"device": "cpu", "float_dtype": None},
    }
    after: dict[str, dict[str, Any]] = {
        "unnormalizer_processor": normalizer,
        "absolute_actions_processor": {"enabled": recipe.relative},
        "device_processor": {"device": "cpu", "float_dtype": None},
    }
    write_processor(folder, "policy_preprocessor", before)
    write_processor(folder, "policy_postprocessor", after)
    write_weights(folder, "model.", mixed=True)
    write_json_tokenizer(folder)


def write_openpi(robot: str, folder: Path) -> None:
    asset, state_width, action_width = OPENPI[robot]
    statistics = {}
    for key, width in (("state", state_width), ("actions", action_width)):
        padding = [0.0] * (NETWORK_COLUMNS - width) if robot == "droid" else []
        rows = random_statistics(key, width)
        statistics[key] = {
            kind: rows[kind].tolist() + padding for kind in ("mean", "std", "q01", "q99")
        }
    write_json(folder / "assets" / asset / "norm_stats.json", {"norm_stats": statistics})
    if robot == "libero":  # As the converter writes it. Training writes none.
        config = {"action_dim": 32, "action_horizon": 10, "paligemma_variant": "gemma_2b"}
        write_json(folder / "config.json", config)
    write_weights(folder, "", mixed=False)
    (folder / "tokenizer.model").write_bytes(train_pieces())


def write_policy(name: str, folder: Path) -> Path:
    """`name` is a key of LEROBOT or OPENPI."""
    folder.mkdir(parents=True, exist_ok=True)
    if name in LEROBOT:
        write_lerobot(LEROBOT[name], folder)
    else:
        write_openpi(name, folder)
    return folder
