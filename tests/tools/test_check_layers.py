import subprocess
import sys

import pytest

from tools import check_layers


def check(tmp_path, source, header, spelling=None):
    root = tmp_path / "src"
    for name, text in [
        (header, ""),
        (source, f'#include <vector>\n#include "{spelling or header}"'),
    ]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    command = [sys.executable, check_layers.__file__, root]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("cli/main.cc", "base/error.h"),
        ("models/llama/llama.cc", "models/blocks/mlp.h"),
        ("engine/engine.cc", "backends/factory.h"),
        ("backends/factory.cc", "backends/cuda/backend.h"),
        ("backends/cuda/attention/decode.cu", "backends/cuda/launch.cuh"),
    ],
)
def test_allows(tmp_path, source, header):
    result = check(tmp_path, source, header)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("base/tensor.cc", "ops/linear.h"),
        ("hub/download.cc", "weights/formats.h"),
        ("text/tokenizer.cc", "hub/download.h"),
        ("models/llama/llama.cc", "backends/factory.h"),
        ("backends/cpu/linear.cc", "models/model.h"),
        ("backends/cuda/linear.cu", "backends/cpu/threads.h"),
        ("backends/factory.h", "backends/cpu/backend.h"),
        ("cli/main.cc", "backends/cuda/backend.h"),
        ("cli/main.cc", "../tests/harness.h"),
    ],
)
def test_refuses(tmp_path, source, header):
    result = check(tmp_path, source, header)
    assert result.returncode == 1
    assert f"{source}:2: includes {header}" in result.stderr


def test_sees_through_a_relative_path(tmp_path):
    result = check(tmp_path, "base/tensor.cc", "ops/linear.h", spelling="../ops/linear.h")
    assert "ops is not below base" in result.stderr


def test_refuses_a_folder_without_a_layer(tmp_path):
    assert "give extras a layer" in check(tmp_path, "extras/a.cc", "base/error.h").stderr
