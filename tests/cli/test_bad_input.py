"""Bad input ends in one line that names the fault, before any weight is loaded."""

import json
import os
import shutil
import struct

import pytest

LFS_POINTER = f"version https://git-lfs.github.com/spec/v1\noid sha256:{'0' * 64}\nsize 12345\n"


@pytest.fixture
def refusal(sloop, tmp_path):
    def only_line(*arguments, status=1):
        result = sloop(*arguments, check=False, cwd=tmp_path, env={"HF_HUB_OFFLINE": 1})
        assert (result.returncode, result.stdout) == (status, b"")
        [line] = result.stderr.decode().splitlines()
        assert not list(tmp_path.glob("*.npy*"))
        return line

    return only_line


@pytest.fixture
def model(tiny_checkpoint, tmp_path):
    return shutil.copytree(tiny_checkpoint("llama_yarn"), tmp_path / "mön modèle")


@pytest.fixture
def load_error(refusal, model):
    return lambda: refusal("logits", model, "--ids", "1,2", "--out", "out.npy")


def change_config(model, **changes):
    path = model / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def write_absurd_header_length(path):
    path.write_bytes(struct.pack("<Q", 1 << 60) + path.read_bytes()[8:])


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: path.unlink(), ""),
        (lambda path: os.truncate(path, path.stat().st_size - 1), ""),
        (lambda path: os.truncate(path, 0), ""),
        (lambda path: path.write_text(LFS_POINTER), "LFS"),
        (write_absurd_header_length, str(1 << 60)),
    ],
    ids=["missing", "cut", "empty", "LFS pointer", "absurd header"],
)
def test_a_damaged_shard(model, load_error, damage, words):
    shard = sorted(model.glob("*.safetensors"))[1]
    damage(shard)
    line = load_error()
    assert shard.name in line and words in line


def test_a_shape_that_disagrees_with_the_config(model, load_error):
    change_config(model, intermediate_size=208)
    line = load_error()
    assert ".mlp." in line and "208" in line and "200" in line


def test_an_unknown_architecture(model, load_error):
    change_config(model, architectures=["WhaleForCausalLM"], model_type="whale")
    line = load_error().lower()
    assert "whale" in line and "llama" in line and "qwen3" in line


def test_a_model_too_large_for_the_device(model, refusal):
    change_config(model, hidden_size=30720, intermediate_size=120000, num_hidden_layers=500)
    assert refusal("run", model, "--random-weights", "--prompt", "Hi").count("GB") >= 2


def test_a_prompt_longer_than_the_context(refusal, real_model):
    line = refusal("run", real_model, "--prompt", "1" * 9000)
    assert "9030" in line and "8192" in line
    assert "20" in refusal("run", real_model, "--prompt", "Hi", "--max-context", 20)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--ids", "1,x,3", "--out", "a.npy"], 'item 2 of --ids, "x"'),
        (["--ids", "1,,3", "--out", "a.npy"], "item 2"),
        (["--ids", "1 2", "--out", "a.npy"], '"1 2"'),
        (["--ids", "1,-2", "--out", "a.npy"], '"-2"'),
        (["--ids", "4294967297", "--out", "a.npy"], "4294967297"),
        (["--ids", "", "--out", "a.npy"], "no token id"),
        (["--ids", "1,517", "--out", "a.npy"], "517"),
        (["--ids", "1,2,3", "--out", "a.npy", "--max-context", "2"], "context"),
        (["--ids", ",".join(["1"] * 20000), "--out", "a.npy"], "20000"),
        (["--ids", "1", "--out", "no folder/a.npy"], "no folder/a.npy"),
        (["--ids", "1", "--out", "."], "directory"),
        (["--ids", "1", "--out", ""], "--out"),
        (["--ids", "1", "--out", "a.npy", "--kernels", "abacus"], "abacus"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_logits_arguments(refusal, model, flags, words):
    assert words in refusal("logits", model, *flags)


@pytest.mark.parametrize(
    ("text", "words"),
    [("[{", "JSON"), ('[{"role": "pirate", "content": "Arr"}]', "pirate"), ("[" * 9999, "")],
    ids=["cut", "role", "deep"],
)
def test_a_bad_messages_file(refusal, model, tmp_path, text, words):
    (tmp_path / "talk.json").write_text(text)
    line = refusal("run", model, "--messages", "talk.json")
    assert "talk.json" in line and words in line


@pytest.mark.parametrize("flag", ["--prompt-file", "--messages"])
@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_file_in_utf16(refusal, model, tmp_path, flag, encoding):
    (tmp_path / "talk.txt").write_text("\ufeff[]", encoding=encoding)
    assert "talk.txt is in UTF-16" in refusal("run", model, flag, "talk.txt")


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run", "mön modèle", "--prompt", "Hi"], "tokenizer.json"),
        (["run", "mön modèle", "--messages", "absent.json"], "absent.json"),
        (["run", "two\nlines"], "two lines"),
        (["run", "qwen3.6-27b"], "--random-weights"),
        (["run", "qwen9", "--random-weights"], "qwen3.6-27b"),
        (["bench", "mön modèle", "--workloads", "sprint5"], "sprint5"),
        (["bench", "mön modèle", "--workloads", "prefill64k"], "65536"),
    ],
)
def test_other_arguments(refusal, model, arguments, words):
    assert words in refusal(*arguments)


@pytest.mark.parametrize(
    "flags",
    [
        ["--temperature", "-1"],
        ["--temperature", "nan"],
        ["--temperature", "0,7"],
        ["--top-p", "1.5"],
        ["--top-k", "2.5"],
        ["--repetition-penalty", "0"],
        ["--seed", "-1"],
        ["--max-tokens", "0"],
        ["--weights", "q3"],
        ["--device", "tpu"],
        ["--prompt", "Hi", "--messages", "talk.json"],
        ["--colour"],
    ],
    ids=" ".join,
)
def test_usage_errors(refusal, flags):
    assert flags[0] in refusal("run", "model", *flags, status=2)
