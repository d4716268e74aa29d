"""Quantised safetensors checkpoints, against `compressed-tensors` or the published formulas."""

import functools
import itertools
import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

FP4_VALUES = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]
AWQ_ORDER = [0, 2, 4, 6, 1, 3, 5, 7]


def tile_extremes(weight, rows, columns):
    tiles = [band.split(columns, dim=1) for band in weight.split(rows)]
    return (
        torch.tensor([[extreme(tile) for tile in band] for band in tiles])
        for extreme in (torch.min, torch.max)
    )


def spread(scales, rows, columns, like):
    full = scales.float().repeat_interleave(rows, 0).repeat_interleave(columns, 1)
    return full[: like.shape[0], : like.shape[1]]


def pack(codes, bits, order=None):
    """Words of codes along the last dimension, from the low bits up."""
    count = 32 // bits
    fields = codes.long().unflatten(-1, (-1, count))[..., order or slice(None)]
    return (fields << torch.arange(count) * bits).sum(-1).int()


# Each of these takes a matrix, and gives its module's tensors and the values that they stand for.


def compressed(weight, format, **settings):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
    from compressed_tensors.quantization.lifecycle.forward import fake_quantize
    from compressed_tensors.quantization.utils import calculate_qparams, generate_gparam

    arguments = QuantizationArgs(**settings)
    rows, columns = arguments.block_structure or (1, arguments.group_size or weight.shape[1])
    if settings["strategy"] == "tensor":
        extremes = weight.min(), weight.max()
    elif rows == 1:
        extremes = weight.unflatten(1, (-1, columns)).aminmax(dim=2)
    else:
        extremes = tile_extremes(weight, rows, columns)
    overall = generate_gparam(weight.min(), weight.max()) if format.startswith("nvfp4") else None
    scale, zero = calculate_qparams(*extremes, arguments, overall)
    if arguments.type == "int":
        scale = scale.bfloat16().float()
    tensors = {"weight": weight, "weight_scale": scale, "weight_zero_point": zero}
    if overall is not None:
        tensors["weight_global_scale"] = overall

    compressor = BaseCompressor.get_value_from_registry(format)
    scheme = QuantizationScheme(targets=["Linear"], weights=arguments)
    stored = compressor.compress(tensors, scheme)
    # The library's own reading of NVFP4 ends in BF16.
    if overall is not None:
        return stored, fake_quantize(weight, scale, zero, arguments, global_scale=overall)
    values = compressor.decompress(stored, scheme)["weight"]
    if arguments.type == "int":
        stored["weight_scale"] = scale.bfloat16()
    return stored, values


def modelopt_nvfp4(weight):
    overall = weight.abs().max() / (6 * 448)
    scales = (weight.unflatten(1, (-1, 16)).abs().amax(2) / (6 * overall)).to(torch.float8_e4m3fn)
    steps = spread(scales, 1, 16, weight) * overall
    codes = ((weight / steps)[..., None] - torch.tensor(FP4_VALUES)).abs().argmin(-1)
    stored = {
        "weight": (codes[:, ::2] | codes[:, 1::2] << 4).to(torch.uint8),
        "weight_scale": scales,
        "weight_scale_2": overall,
        "input_scale": torch.tensor(0.01),
    }
    return stored, torch.tensor(FP4_VALUES)[codes] * steps


def fp8(weight, block=None, scale_type="float32"):
    rows, columns = block or weight.shape
    least, most = tile_extremes(weight, rows, columns)
    scales = (torch.maximum(-least, most) / 440).to(getattr(torch, scale_type))
    steps = spread(scales, rows, columns, weight)
    codes = (weight / steps).to(torch.float8_e4m3fn)
    stored = {"weight_scale_inv": scales} if block else {"weight_scale": scales.squeeze()}
    return stored | {"weight": codes}, codes.float() * steps


def round_groups(weight, groups, bits):
    """Codes [K, N], zeros and scales [groups, N], and their values. No zero is 0."""
    members = [weight[:, groups == group] for group in range(groups.max() + 1)]
    least = torch.stack([member.amin(1) for member in members])
    scales = ((torch.stack([member.amax(1) for member in members]) - least) / (2**bits - 1)).half()
    zeros = (-least / scales).round().clamp(1, 2**bits - 1)
    codes = (weight.T / scales[groups] + zeros[groups]).round().clamp(0, 2**bits - 1)
    return codes, zeros, scales, ((codes - zeros[groups]) * scales[groups]).T


def awq(weight, group_size):
    codes, zeros, scales, values = round_groups(
        weight, torch.arange(weight.shape[1]) // group_size, 4
    )
    return {
        "qweight": pack(codes, 4, AWQ_ORDER),
        "qzeros": pack(zeros, 4, AWQ_ORDER),
        "scales": scales,
    }, values


def gptq(weight, group_size, bits=4, shuffled=False, zero_offset=1):
    groups = torch.arange(weight.shape[1]) // group_size
    if shuffled:
        groups = groups[torch.randperm(len(groups), generator=torch.manual_seed(0))]
    codes, zeros, scales, values = round_groups(weight, groups, bits)
    stored = {
        "qweight": pack(codes.T, bits).T,
        "qzeros": pack(zeros - zero_offset, bits),
        "scales": scales,
        "g_idx": groups.int(),
    }
    return stored, values


def integers(format="pack-quantized", **settings):
    return functools.partial(
        compressed, format=format, **{"num_bits": 4, "strategy": "group"} | settings
    )


def floats(format="float-quantized", **settings):
    return functools.partial(
        compressed, format=format, **{"type": "float", "num_bits": 8} | settings
    )


FORMATS = {
    "nvfp4 ModelOpt": modelopt_nvfp4,
    "nvfp4 compressed": floats(
        "nvfp4-pack-quantized",
        num_bits=4,
        strategy="tensor_group",
        group_size=16,
        scale_dtype=torch.float8_e4m3fn,
    ),
    "fp8 ModelOpt": fp8,
    "fp8 blocks": functools.partial(fp8, block=(128, 128)),
    "fp8 blocks, BF16 scales": functools.partial(fp8, block=(128, 128), scale_type="bfloat16"),
    "fp8 compressed, tensor": floats(strategy="tensor"),
    "fp8 compressed, channels": floats(strategy="channel"),
    "fp8 compressed, blocks": floats(strategy="block", block_structure=[128, 128]),
    "int4 symmetric": integers(group_size=32),
    "int4 asymmetric": integers(group_size=128, symmetric=False),
    "int4 channels": integers(strategy="channel"),
    "int8 packed": integers(num_bits=8, group_size=64, symmetric=False),
    "int8 channels": integers("int-quantized", num_bits=8, strategy="channel"),
    "awq": functools.partial(awq, group_size=128),
    "gptq": functools.partial(gptq, group_size=64),
    "gptq, 8 bits": functools.partial(gptq, group_size=128, bits=8),
    "gptq, shuffled": functools.partial(gptq, group_size=32, shuffled=True),
}


def save(folder, tensors, config):
    folder.mkdir()
    save_file(
        {name: tensor.contiguous() for name, tensor in tensors.items()},
        folder / "model.safetensors",
    )
    (folder / "config.json").write_text(json.dumps(config))
    return folder


def of_module(name, stored):
    return {f"{name}.{kind}": tensor for kind, tensor in stored.items()}


def random_matrix(rows, columns):
    """Rows and columns differ in size, so that a scale in the wrong place shows."""
    torch.manual_seed(rows)
    return torch.randn(rows, columns) * (torch.rand(rows, 1) + 0.2) * (torch.rand(columns) + 0.2)


@pytest.mark.parametrize("name", FORMATS)
def test_weights_equal_their_library_or_formula(name, assert_weights, tmp_path):
    # 192 rows are one and a half blocks, or two of 96.
    stored, values = FORMATS[name](random_matrix(192, 384))
    folder = save(tmp_path / "model", of_module("m", stored), {})
    assert_weights(folder, {"m.weight": values.numpy()})


def test_the_config_gives_what_shapes_cannot(assert_weights, tmp_path):
    stored, values = gptq(random_matrix(16, 200), group_size=56, zero_offset=0)
    settings = {"quant_method": "GPTQ", "group_size": 56, "checkpoint_format": "gptq_v2"}
    folder = save(tmp_path / "model", of_module("m", stored), {"quantization_config": settings})
    assert_weights(folder, {"m.weight": values.numpy()})


@pytest.fixture
def quantize(block_checkpoint, tmp_path):
    """Gives a checkpoint with these formats in turn, and a plain one that holds their values."""

    def write(names, change=lambda tensors: None):
        plain, quantised = load_file(block_checkpoint / "model.safetensors"), {}
        formats = itertools.cycle(names)
        for name, weight in sorted(plain.items()):
            # As in published checkpoints, small matrices and the embedding stay as they are.
            if weight.ndim == 2 and len(weight) % 8 == 0:
                stored, plain[name] = FORMATS[next(formats)](weight.float())
                quantised |= of_module(name.removesuffix(".weight"), stored)
            else:
                quantised[name] = weight
        stored, plain["lm_head.weight"] = modelopt_nvfp4(plain["lm_head.weight"].float())
        quantised |= of_module("lm_head", stored)
        change(quantised)
        config = json.loads((block_checkpoint / "config.json").read_text())
        return (
            save(tmp_path / "quantised", quantised, config),
            save(tmp_path / "plain", plain, config),
        )

    return write


@pytest.mark.parametrize("mix", ["nvfp4", "fp8", "ModelOpt", "int", "awq", "gptq", ""])
def test_mixed_formats_give_the_logits_of_their_values(mix, device, quantize, logits_error):
    quantised, plain = quantize([name for name in FORMATS if mix in name][::-1])
    # The plain model's weights are rounded to BF16, and kernels round their inputs.
    assert logits_error(quantised, plain, device=device) < 0.05


@pytest.mark.parametrize(
    ("name", "shown", "bits"),
    [
        ("nvfp4 compressed", "NVFP4", 4 + 8 / 16),
        ("fp8 blocks", "FP8", 8 + 32 / 128**2),
        ("awq", "AWQ INT4", 4 + (16 + 4) / 128),
        ("int8 packed", "INT8", 8 + (16 + 8) / 64),
    ],
)
def test_inspect_names_each_format_and_counts_its_scales(name, shown, bits, quantize, sloop):
    stored = json.loads(sloop("inspect", quantize([name])[0], "--json").stdout)["stored"]
    each = {"BF16": 16, "NVFP4": 4.5, shown: bits}
    assert stored["weights"].keys() == each.keys()
    mean = np.average(
        [each[kind] for kind in stored["weights"]], weights=[*stored["weights"].values()]
    )
    assert stored["bits_per_weight"] == pytest.approx(mean)


def test_published_configs_are_accepted(shared_folder, assert_weights, tmp_path):
    stored, values = fp8(random_matrix(8, 32))
    checked = 0
    for path in sorted((shared_folder / "models/configs").glob("*.json")):
        config = json.loads(path.read_text())
        if "quant_method" in config:
            config = {"quantization_config": config}
        if "quantization_config" in config:
            folder = save(tmp_path / path.name, of_module("m", stored), config)
            assert_weights(folder, {"m.weight": values.numpy()})
            checked += 1
    assert checked >= 5


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"quant_method": "bitsandbytes"}, '"bitsandbytes", but the quantised checkpoints that'),
        ({"group_size": 64, "bits": 4}, "quant_method is missing"),
        ({"quant_method": "awq", "version": "GEMV"}, 'version is "GEMV"'),
        ({"quant_method": "gptq", "bits": 3}, "bits is 3, but Sloop reads only 4, 8"),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, "marlin"),
        ({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, "W4A8_AWQ"),
        ({"quant_method": "compressed-tensors", "format": "mxfp4-pack-quantized"}, "mxfp4"),
        ({"quant_method": "compressed-tensors", "transform_config": {"a": 1}}, "rotated"),
    ],
)
def test_an_unknown_method_is_named(settings, words, block_checkpoint, refusal, tmp_path):
    config = json.loads((block_checkpoint / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"quantization_config": settings}))
    assert words in refusal(tmp_path)


def test_settings_in_a_file_of_their_own_count_too(block_checkpoint, refusal, tmp_path):
    shutil.copy(block_checkpoint / "config.json", tmp_path)
    settings = {"quantization": {"quant_algo": "W4A8_AWQ"}}
    (tmp_path / "hf_quant_config.json").write_text(json.dumps(settings))
    assert 'hf_quant_config.json: quantization.quant_algo is "W4A8_AWQ"' in refusal(tmp_path)


@pytest.mark.parametrize(
    ("name", "kind", "change", "words"),
    [
        ("gptq", "g_idx", lambda groups: groups + 1, "in group 8, but there are 8 groups"),
        ("gptq", "qzeros", lambda zeros: zeros[1:], "has shape [7, 32]"),
        ("gptq", "qweight", lambda codes: codes.float(), 'is "F32", but must be I32'),
        ("awq", "scales", None, "has no tensor"),
        ("nvfp4 ModelOpt", "weight_scale_2", lambda scale: scale * np.nan, "is no scale"),
        ("nvfp4 ModelOpt", "pre_quant_scale", lambda _: torch.ones(512), "scales a layer's input"),
        ("nvfp4 ModelOpt", "weight_scale", lambda scales: scales[:, 1:], "has shape [256, 31]"),
        ("fp8 blocks", "weight_scale_inv", lambda scales: scales[:, 1:], "fits no group size"),
        ("fp8 blocks", "weight_scale_inv", lambda scales: scales[:0], "has 0 scales"),
        ("fp8 blocks", "weight", lambda codes: codes.view(torch.float8_e5m2), "F8_E5M2"),
    ],
)
def test_a_wrong_tensor_is_named(name, kind, change, words, quantize, refusal):
    culprit = f"model.layers.1.mlp.down_proj.{kind}"

    def damage(tensors):
        tensor = tensors.pop(culprit, None)
        if change:
            tensors[culprit] = change(tensor)

    message = refusal(quantize([name], damage)[0])
    assert culprit in message and words in message
