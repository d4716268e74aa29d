"""`sloop bench --profile` and `sloop tune`."""

import json

import pytest

from tools.recipes import SMALL


@pytest.fixture
def bench(sloop, tiny_checkpoint, tmp_path):
    def run(*flags, **options):
        folder = tiny_checkpoint("llama")
        return sloop("bench", folder, *flags, env={"XDG_CACHE_HOME": tmp_path}, **options)

    return run


def test_a_profile_counts_each_op_by_the_plain_formula(bench):
    config = SMALL["llama"].config
    layers, hidden = config["num_hidden_layers"], config["hidden_size"]
    inner, heads = config["intermediate_size"], config["num_attention_heads"]
    head_size = config.get("head_dim", hidden // heads)
    flags = ["--workloads", "prefill70,c3", "--max-batch-tokens", 64, "--profile", "--json"]
    prefill, decode = (
        {op["op"]: op for op in row["profile"]}
        for row in json.loads(bench(*flags).stdout)["workloads"]
    )

    down = f"linear {hidden} x {inner}"
    assert (prefill[down]["calls"], decode[down]["calls"]) == (2 * layers, layers)
    assert prefill[down]["flops"] == 2 * 70 * layers * hidden * inner
    assert decode[down]["flops"] == 2 * 3 * layers * hidden * inner
    assert prefill["attention"]["flops"] == 4 * layers * heads * head_size * sum(range(1, 71))
    for profile in (prefill, decode):
        whole = profile.pop("all together")
        assert whole["calls"] == sum(op["calls"] for op in profile.values())
        assert whole["bytes"] == pytest.approx(sum(op["bytes"] for op in profile.values()))

    assert b"share of ceiling" in bench("--workloads", "decode@9", "--profile").stdout


def test_a_profile_refuses_speculation(bench):
    assert b"--spec off" in bench("--profile", "--spec", "lookup", check=False).stderr


@pytest.mark.parametrize(
    ("text", "cause"),
    [("{", b"tuning.json"), ('{"version": 1}', b"damaged"), ('{"version": 2}', b"version 2")],
)
def test_an_unreadable_tuning_file_is_reported_and_stops_nothing(bench, tmp_path, text, cause):
    (tmp_path / "sloop").mkdir()
    (tmp_path / "sloop/tuning.json").write_text(text)
    notices = bench("--workloads", "decode@9").stderr
    assert b"using the default kernels" in notices
    assert cause in notices


def test_tuning_keeps_other_cards_and_changes_no_token(sloop, tiny_checkpoint, tmp_path):
    folder, environment = tiny_checkpoint("llama"), {"XDG_CACHE_HOME": tmp_path}
    path = tmp_path / "sloop/tuning.json"
    path.parent.mkdir()
    other = {"another card": {"q4 8 x 8, 1 rows": "medium"}}
    path.write_text(json.dumps({"version": 1, "devices": other}))
    if b"nothing to tune" in sloop("tune", folder, "--max-rows", 32, env=environment).stdout:
        pytest.skip("tuning needs a GPU")

    stored = json.loads(path.read_text())
    assert len(stored["devices"]) == 2
    assert stored["devices"].items() > other.items()

    def logits():
        output = tmp_path / "logits.npy"
        flags = ["--ids", "5,6,7,8", "--decode-last", 2, "--out", output]
        sloop("logits", folder, *flags, env=environment)
        return output.read_bytes()

    tuned = logits()
    path.unlink()
    assert logits() == tuned
