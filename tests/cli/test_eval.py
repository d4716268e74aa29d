"""sloop eval, and what it shows of --calibration-text."""

import json

import numpy as np
import pytest

from tests.reference.test_real_weights import LONG_TEXT, TEXT
from tools.logits import kl_divergence

ON_CPU = ["--device", "cpu", "--threads", 1]


@pytest.fixture
def evaluate(sloop):
    def figures(model, text, *flags):
        result = sloop("eval", model, "--text", "-", "--json", *ON_CPU, *flags, input=text.encode())
        report = json.loads(result.stdout)
        return {key: item["value"] if type(item) is dict else item for key, item in report.items()}

    return figures


def test_a_text_saved_on_windows_scores_the_same(evaluate, tiny_checkpoint):
    model, lines = tiny_checkpoint("llama"), ["The tide is out.", "", "The boats lie dry."]
    clean = evaluate(model, "\n".join(lines), "--random-weights")
    assert evaluate(model, "\ufeff" + "\r\n".join(lines), "--random-weights") == clean


@pytest.mark.parametrize("path", [[], ["--decode"]])
def test_the_figures_follow_from_the_logits(path, sloop, evaluate, tiny_checkpoint, tmp_path):
    model = tiny_checkpoint("qwen3_5")
    windows = np.frombuffer(TEXT.encode()[:200], np.uint8).reshape(2, 100)

    def scored_logits(weights):
        rows = []
        for window in windows:
            ids = ",".join(map(str, window[:-1]))
            flags = ["--weights", weights, "--decode-last", 89 if path else 0, "--random-weights"]
            sloop("logits", model, "--ids", ids, "--out", tmp_path / "l.npy", *flags, *ON_CPU)
            rows.append(np.load(tmp_path / "l.npy")[10:])
        return np.concatenate(rows).astype(np.float64)

    def perplexity(logits):
        chosen = logits[np.arange(len(logits)), windows[:, 11:].ravel()]
        return np.exp(np.mean(np.log(np.exp(logits).sum(axis=1)) - chosen))

    rounded, exact = scored_logits("q4"), scored_logits("bf16")
    flags = ["--random-weights", "--weights", "q4", "--window", 100, "--warm-up", 10, *path]
    figures = evaluate(model, TEXT[:230], "--reference", model, *flags)
    expected = {
        "scored_tokens": 178,
        "perplexity": perplexity(rounded),
        "reference_perplexity": perplexity(exact),
        "kl_divergence": kl_divergence(exact, rounded),
        "top_1_agreement": np.mean(rounded.argmax(axis=1) == exact.argmax(axis=1)),
    }
    assert {key: figures[key] for key in expected} == pytest.approx(expected, rel=1e-3)


def test_calibration_helps_on_other_text(sloop, evaluate, real_model, tmp_path):
    (tmp_path / "log.txt").write_text(LONG_TEXT.removeprefix(TEXT))
    calibration = ["--weights", "q4", "--calibration-text", tmp_path / "log.txt"]
    sloop("convert", real_model, "--out", tmp_path / "out", *calibration, *ON_CPU)
    judged = [TEXT, "--reference", real_model, "--warm-up", 0]
    packaged = evaluate(tmp_path / "out", *judged)
    plain = evaluate(real_model, *judged, "--weights", "q4")
    assert packaged["kl_divergence"] < 0.9 * plain["kl_divergence"]
    on_load = evaluate(real_model, TEXT, "--warm-up", 0, *calibration)
    assert on_load["perplexity"] == packaged["perplexity"]


def test_calibration_reaches_experts(evaluate, tiny_checkpoint, tmp_path):
    (tmp_path / "text").write_text(TEXT)
    model = [tiny_checkpoint("qwen3_5_moe"), TEXT[:99], "--random-weights", "--weights", "q4"]
    calibrated = evaluate(*model, "--calibration-text", tmp_path / "text")["perplexity"]
    plain = evaluate(*model)["perplexity"]
    assert calibrated != plain and calibrated == pytest.approx(plain, rel=0.2)


@pytest.mark.parametrize("family", ["llama", "qwen3_5", "qwen3_5_moe"])
def test_fp8_prefill_rounds_less_than_q4_does(family, sloop, tiny_checkpoint, tmp_path):
    def logits(weights, *flags):
        ids = ",".join(map(str, TEXT.encode()[:90]))
        flags = ["--random-weights", "--weights", weights, *ON_CPU, *flags]
        sloop("logits", tiny_checkpoint(family), "--ids", ids, "--out", tmp_path / "l.npy", *flags)
        return np.load(tmp_path / "l.npy")

    plain, rounded = logits("q4"), logits("q4", "--precision", "fp8")
    assert 0.2 < np.linalg.norm(rounded - plain) / np.linalg.norm(plain - logits("bf16")) < 1
    assert np.array_equal(logits("q4", "--precision", "fp8", "--max-batch-tokens", 64), rounded)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--text", "absent"], "absent"),
        (["--text", "empty"], "at least two tokens"),
        (["--text", "short", "--warm-up", 50], "nothing to score"),
        (["--text", "short", "--precision", "fp8"], "needs q4 weights"),
        (["--text", "short", "--precision", "int8"], "for robot policies"),
        (["--text", "short", "--calibration-text", "short"], "add --weights q4"),
        (["--text", "short", "--calibration-text", "short", "--weights", "q4"], "at least 128"),
        (["--text", "short", "--calibration-text", "absent", "--weights", "q4"], "absent"),
    ],
)
def test_bad_input(flags, words, sloop, tiny_checkpoint, tmp_path):
    (tmp_path / "empty").write_text("")
    (tmp_path / "short").write_text("A few words.")
    model = tiny_checkpoint("llama")
    result = sloop("eval", model, "--random-weights", *flags, *ON_CPU, check=False, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (1, b"")
    assert words in result.stderr.decode()
