"""Speculation through every command, on a small hybrid whose MTP head is trained here."""

import json
import re
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.server.harness import Server
from tools.recipes import DRAFTERS

ON_CPU = ["--device", "cpu", "--threads", 1]
REPORT = re.compile(r"(\d+)% of (\d+) drafts accepted, ([\d.]+) tokens a round")
OPENING = "Ada found the red boat near the bridge. Boris"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    from tools.train_hybrid import train

    folder = tmp_path_factory.mktemp("trained")
    train(folder)
    return folder


@pytest.fixture
def run(sloop):
    def answer(model, *flags, prompt=OPENING, tokens=200, **options):
        return sloop(
            "run", model, "--prompt", prompt, "--max-tokens", tokens, *ON_CPU, *flags, **options
        )

    return answer


def reported(result):
    """The share of drafts that was accepted, and the tokens in a round."""
    percent, _, tokens = REPORT.search(result.stderr.decode()).groups()
    return int(percent) / 100, float(tokens)


@pytest.mark.parametrize("sampling", [["--temperature", 0], ["--temperature", 0.8, "--seed", 1]])
def test_a_trained_head_is_mostly_right_and_changes_nothing(run, trained, sampling):
    plain = run(trained, *sampling, "--spec", "off")
    assert not REPORT.search(plain.stderr.decode())
    assert run(trained, *sampling).stdout == plain.stdout
    yields = []
    for depth in range(1, 8):
        result = run(trained, *sampling, "--spec", "mtp", "--max-drafts", depth)
        assert result.stdout == plain.stdout
        yields.append(reported(result)[1])
        assert yields[-1] <= 1 + depth
    assert yields[0] > 1.6
    assert yields[2] > yields[0] + 0.5


def test_lookup_copies_a_passage_of_the_real_model(run, real_model):
    passage = (
        "The lighthouse keeper climbed the stairs at dusk, trimmed the wick, wound the clockwork "
        "that turned the lens, and wrote the state of the sea in a book that nobody else read."
    )
    options = {"prompt": f"Repeat this text exactly:\n\n{passage}", "tokens": 32}
    plain = run(real_model, "--temperature", 0, "--spec", "off", **options)
    drafted = run(real_model, "--temperature", 0, "--spec", "lookup", **options)
    assert drafted.stdout == plain.stdout
    assert reported(drafted)[1] > 3


def served_choices(build_folder, model, *flags):
    """Answers requests that each end or are steered in another way, all at once."""
    requests = [
        {"stop": ["the lighthouse", "it. "]},
        {"logprobs": 3},
        {"presence_penalty": 0.5, "frequency_penalty": 0.1, "repetition_penalty": 1.1},
        {"temperature": 1, "seed": 7, "top_k": 5, "n": 2},
        {"logit_bias": {ord("t") - ord("!"): -3}},
    ]
    command = [build_folder / "sloop", "serve", model, "--port", 0, *ON_CPU, *flags]
    with Server(command, {}) as server, ThreadPoolExecutor(len(requests)) as pool:
        # Long enough to fill a page of the prefix cache.
        prompt = "Clara sold the green ladder near the market. " + OPENING
        replies = list(
            pool.map(lambda fields: server.complete(prompt, max_tokens=150, **fields), requests)
        )
        assert replies[0].choices[0].finish_reason == "stop"
        assert server.metric("cached_tokens_total") > 0
        names = ["draft_rounds_total", "drafted_tokens_total", "accepted_tokens_total"]
        metrics = [server.metric(name) for name in [*names, "draft_acceptance", "tokens_per_round"]]
    return [(reply.choices, reply.usage.completion_tokens) for reply in replies], metrics


def test_serve_gives_the_same_replies_and_counts_the_drafts(build_folder, trained):
    expected, metrics = served_choices(build_folder, trained, "--spec", "off")
    assert metrics == [0] * 5
    for mode in ["mtp", "lookup"]:
        replies, metrics = served_choices(build_folder, trained, "--spec", mode)
        assert replies == expected
        rounds, drafted, accepted, acceptance, tokens_per_round = metrics
        assert 0 < accepted < drafted
        assert acceptance == pytest.approx(accepted / drafted, 1e-4)
        assert tokens_per_round == pytest.approx(1 + accepted / rounds, 1e-4)


def test_batch_gives_the_same_replies_and_reports(sloop, trained, tmp_path):
    lines = [
        {
            "custom_id": name,
            "method": "POST",
            "url": "/v1/completions",
            "body": {"prompt": name, "max_tokens": 60, "temperature": 0},
        }
        for name in ["Ada", "Boris", "Clara"]
    ]
    source = tmp_path / "in.jsonl"
    source.write_text("".join(json.dumps(line) + "\n" for line in lines))

    def job(mode):
        output = tmp_path / f"{mode}.jsonl"
        files = ["--input", source, "--output", output]
        result = sloop("batch", trained, *files, *ON_CPU, "--spec", mode)
        answers = map(json.loads, output.read_text().splitlines())
        return result, {line["custom_id"]: line["response"]["body"]["choices"] for line in answers}

    result, choices = job("mtp")
    assert choices == job("off")[1]
    assert reported(result)[0] > 0.3


def test_bench_drafts_only_when_asked_and_keeps_to_the_bounds(sloop, trained):
    def decode(*flags):
        workload = ["--workloads", "decode@64", "--runs", 1, "--json"]
        return json.loads(sloop("bench", trained, *workload, *ON_CPU, *flags).stdout)["workloads"][
            0
        ]

    def depth(*flags):
        figures = decode("--spec", "mtp", *flags)["speculation"]
        assert figures["round_ms"] > 0
        return round(figures["drafted"] / figures["rounds"])

    assert "speculation" not in decode()
    assert depth() == 3
    assert depth("--max-drafts", 5, "--draft-vocabulary", "common") == 5
    assert depth("--max-speculative-tokens", 3) == 2


def changed_copy(source, folder, change):
    from safetensors.torch import load_file, save_file

    shutil.copytree(source, folder)
    save_file(change(load_file(source / "model.safetensors")), folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(
    ("lost", "reason"), [("mtp.", "no MTP head"), ("mtp.layers.0.mlp.up", "mtp.layers.0.mlp.up")]
)
def test_without_the_heads_tensors_mtp_is_refused_and_auto_says_so_once(
    sloop, run, trained, tmp_path, lost, reason
):
    def drop(tensors):
        return {name: tensor for name, tensor in tensors.items() if not name.startswith(lost)}

    model = changed_copy(trained, tmp_path / "model", drop)
    refused = run(model, "--spec", "mtp", check=False)
    assert (refused.returncode, refused.stdout) == (1, b"")
    assert reason in refused.stderr.decode()

    chat = sloop("run", model, "--max-tokens", 8, *ON_CPU, input=b"Ada\nBoris\n")
    assert chat.stdout
    (notice,) = re.findall("speculation: .*", chat.stderr.decode())
    assert reason in notice


@pytest.fixture
def draft_model(tmp_path):
    """The config of one for the trained model, with some changes."""

    def write(**changes):
        fitting = {
            "hidden_size": 64,
            "vocab_size": 257,
            "num_target_layers": 2,
            "dflash_config": {"mask_token_id": 256, "target_layer_ids": [0]},
        }
        path = tmp_path / "draft.json"
        path.write_text(json.dumps(DRAFTERS["dflash"].config | fitting | changes))
        return path

    return write


def test_a_draft_model_changes_nothing(run, trained, draft_model):
    flags = ["--random-weights", "--temperature", 0]
    result = run(trained, *flags, "--spec", "dflash", "--draft-model", draft_model())
    assert result.stdout == run(trained, *flags, "--spec", "off").stdout
    assert reported(result)


@pytest.mark.parametrize("mode", ["dflash", "auto"])
@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"hidden_size": 128}, "hidden_size.*made for another"),
        ({"vocab_size": 300}, "vocab_size.*made for another"),
        ({"num_target_layers": 3}, "num_target_layers.*made for another"),
        ({"dflash_config": {"mask_token_id": 0, "target_layer_ids": [5]}}, "target_layer_ids"),
        ({"architectures": ["DFlash2DraftModel"]}, "DFlash2"),
        ({"architectures": ["Qwen3ForCausalLM"]}, "must be a DFlashDraftModel"),
    ],
)
def test_a_draft_model_for_another_target_is_refused(
    run, trained, draft_model, mode, changes, reason
):
    flags = ["--random-weights", "--spec", mode, "--draft-model", draft_model(**changes)]
    refused = run(trained, *flags, check=False)
    assert (refused.returncode, refused.stdout) == (1, b"")
    assert re.search(reason, refused.stderr.decode())


@pytest.mark.parametrize(
    ("flags", "status", "reason"),
    [
        (["--spec", "dflash"], 1, "needs --draft-model"),
        (["--spec", "mtp", "--draft-model", "other"], 1, "--draft-model needs"),
        (["--spec", "eagle"], 2, "--spec"),
        (["--max-drafts", 0], 2, "--max-drafts"),
        (["--max-drafts", 8], 2, "--max-drafts"),
        (["--max-speculative-tokens", 0], 2, "--max-speculative-tokens"),
    ],
)
def test_wrong_flags_are_refused(run, trained, flags, status, reason):
    refused = run(trained, *flags, check=False)
    assert refused.returncode == status
    assert reason in refused.stderr.decode()
