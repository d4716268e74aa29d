"""`sloop inspect`, against sizes that are worked out here and against what a run takes."""

import json
import math
import os
import re
import shutil

import gguf
import pytest

from tools.gguf_checkpoint import Conversion, is_matrix, read_tensors

Type = gguf.GGMLQuantizationType


@pytest.fixture
def inspect(sloop):
    def report(*arguments):
        return json.loads(sloop("inspect", *arguments, "--device", "cpu", "--json").stdout)

    return report


def test_a_plain_checkpoint(inspect, tiny_checkpoint):
    model = tiny_checkpoint("llama")
    tensors = read_tensors(model).values()
    report = inspect(model)
    assert report["family"] == "llama"
    assert report["parameters"] == sum(values.size for values in tensors)
    matrices = sum(values.size for values in tensors if values.ndim == 2)
    assert report["stored"] == {"bits_per_weight": 16, "weights": {"BF16": matrices}}
    assert report["loaded"]["weights"] == {"q8": matrices}
    assert inspect(model, "--weights", "bf16")["loaded"]["weights"] == {"bf16": matrices}
    assert report["capabilities"] == []


def test_a_gguf_file_of_mixed_types(inspect, sloop, tmp_path):
    from tools.random_checkpoint import write_random_checkpoint
    from tools.recipes import SMALL, Recipe

    widths = {"hidden_size": 192, "intermediate_size": 256}
    source = write_random_checkpoint(Recipe(SMALL["llama"].config | widths), tmp_path / "source")

    def store(name, values):
        kind = (Type.Q8_0 if "ffn" in name else Type.Q4_0) if is_matrix(name, values) else Type.F32
        return gguf.quantize(values, kind), kind

    path = Conversion(source).write(tmp_path / "model.gguf", store)
    matrices = [tensor for tensor in gguf.GGUFReader(path).tensors if len(tensor.shape) == 2]
    counts = {
        kind.name: sum(tensor.n_elements for tensor in matrices if tensor.tensor_type == kind)
        for kind in (Type.Q8_0, Type.Q4_0)
    }
    bits = 8 * sum(tensor.n_bytes for tensor in matrices) / sum(counts.values())
    assert inspect(path)["stored"] == {"bits_per_weight": pytest.approx(bits), "weights": counts}
    result = sloop("inspect", path)
    assert f"stored as     {bits:.2f} bits per weight: " in result.stdout.decode()
    assert b"tokenizer.ggml.tokens is missing" in result.stderr


def test_memory_is_what_a_run_plans(sloop, real_model):
    model = [real_model, "--max-context", 3000, "--kv", "int8"]
    (memory,) = re.findall(rb"memory +(.*)", sloop("inspect", *model).stdout)
    assert b"memory: " + memory in sloop("run", *model, "--prompt", "Hi", "--max-tokens", 1).stderr


def test_a_model_need_not_fit(inspect, tmp_path):
    from tools.recipes import SMALL

    sizes = {"hidden_size": 49152, "intermediate_size": 2**18, "num_hidden_layers": 512}
    config = SMALL["llama"].config | sizes | {"head_dim": 128}
    (tmp_path / "config.json").write_text(json.dumps(config))
    report = inspect(tmp_path / "config.json", "--random-weights", "--max-context", 1024)
    assert report["device"]["longest_context_tokens"] == 0
    assert report["memory"]["total_bytes"] > report["parameters"] * 4.5 / 8 > 1e13
    # Keys and values, of 2 heads, in 2 bytes.
    assert report["memory"]["kv_bytes"] == math.prod([1024, 512, 2, 2, 128, 2])


def test_capabilities_come_from_the_template(inspect, real_model, tmp_path):
    model = shutil.copytree(real_model, tmp_path / "model", copy_function=os.symlink)
    assert inspect(model)["capabilities"] == ["completion", "chat", "tools"]
    (model / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ m.content }}{% endfor %}"
        "{% if enable_thinking %}<think>{% endif %}"
    )
    assert "thinking" in inspect(model)["capabilities"]
    (model / "chat_template.jinja").unlink()
    (model / "tokenizer_config.json").unlink()
    assert inspect(model)["capabilities"] == ["completion"]
