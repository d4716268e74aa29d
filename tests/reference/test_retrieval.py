"""Embedders, rerankers and decision models against transformers, from text to result."""

import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tools.logits import Reference
from tools.retrieval.checkpoints import random_words
from tools.retrieval.recipes import SMALL_MODELS
from tools.retrieval.reference import ReferenceModel

# Lengths on both sides of a page's end, and text that is not in the vocabulary.
TEXTS = [random_words(count, count) for count in (1, 2, 7, 30, 61, 62, 63, 64, 65, 100, 129, 190)]
TEXTS += ["Überfahrt: 12 Boote, 海!", "[1, 2] it's  SAIL-time"]
QUERY = random_words(40, seed=0)  # With its prompt it fills a page, which documents then share.
CANDIDATES = [random_words(3, seed) for seed in range(20)]
QUESTION = "Which sail is red?"


def rows_of(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def from_sloop(sloop, task, folder, *flags, texts=TEXTS, query=QUERY):
    if task == "embed":
        as_documents = rows_of(sloop("embed", folder, *flags, *texts))
        return np.array(as_documents + rows_of(sloop("embed", folder, "--query", *flags, query)))
    if task == "rerank":
        ranking = rows_of(sloop("rerank", folder, "--json", "--query", query, *flags, *texts))
        return np.array([[row["logit"]] for row in sorted(ranking, key=lambda row: row["index"])])
    flags = ["--json", "--question", QUESTION, *flags, *CANDIDATES]
    replies = [rows_of(sloop("decide", folder, "--prompt", text, *flags))[0] for text in texts[-3:]]
    return np.log([reply["probabilities"] for reply in replies])


def from_transformers(task, folder, precision, texts, query):
    model = ReferenceModel(folder, precision)
    model.batch_size = 1
    if task == "embed":
        return np.concatenate([model.embed(texts), model.embed([query], query=True)])
    if task == "rerank":
        return model.rerank(query, texts)
    return np.log([model.decide(text, CANDIDATES, QUESTION) for text in texts[-3:]])


@functools.cache
def reference_for(task, folder, texts=tuple(TEXTS), query=QUERY):
    exact, bf16 = (
        from_transformers(task, folder, p, texts, query) for p in ("float32", "bfloat16")
    )
    return Reference(folder, [], exact, bf16)


def task_of(name):
    return name.rsplit("-")[-1]


@pytest.mark.parametrize("name", SMALL_MODELS)
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_random_weights(device, name, sloop, kernel_sets, retrieval_model, report):
    for kernels in kernel_sets(device):
        folder = retrieval_model(name)
        results = from_sloop(sloop, task_of(name), folder, "--device", device, "--kernels", kernels)
        ratios = reference_for(task_of(name), folder).error_ratios(results)
        report(f"{kernels}: {ratios}")
        assert ratios.within_bound()


@pytest.mark.parametrize("name", [name for name in SMALL_MODELS if task_of(name) != "decide"])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_same_alone_and_in_any_batch(device, name, sloop, kernel_sets, retrieval_model):
    kernel_sets(device)
    run = functools.partial(
        from_sloop, sloop, task_of(name), retrieval_model(name), "--device", device
    )
    count = len(TEXTS)
    alone = run("--max-batch-tokens", 1)[:count]
    assert np.array_equal(run(texts=TEXTS * 3)[count : 2 * count], alone)
    assert np.array_equal(run("--max-batch-tokens", 300, texts=TEXTS[::-1])[:count], alone[::-1])


@pytest.mark.parametrize(
    ("name", "file", "right", "wrong"),
    [
        ("bert-embed", "config.json", '"layer_norm_eps": 0.25', '"layer_norm_eps": 1e-12'),
        ("bert-rerank", "config.json", '"num_attention_heads": 5', '"num_attention_heads": 3'),
        ("qwen3-embed", "config.json", '"rope_theta": 5000.0', '"rope_theta": 10000.0'),
        ("qwen3-rerank", "config.json", '"rope_theta": 5000.0', '"rope_theta": 10000.0'),
        ("nemotron-embed", "config.json", '_scaling": false', '_scaling": true'),
        ("d3-decide", "decision_config.json", "noncausal_full_attention", "causal"),
        ("d3-decide", "decision_config.json", '"temperature": 1.5', '"temperature": 1'),
    ],
)
def test_bound_catches(name, file, right, wrong, sloop, retrieval_model, tmp_path):
    folder = retrieval_model(name)
    mistaken = shutil.copytree(folder, tmp_path / name)
    (mistaken / file).write_text((folder / file).read_text().replace(right, wrong))
    results = from_sloop(sloop, task_of(name), mistaken, "--device", "cpu")
    assert not reference_for(task_of(name), folder).error_ratios(results).within_bound()


ANSWERS = {
    "What is the capital of France?": "Paris is the capital and largest city of France.",
    "Which city is the seat of Britain's government?": "London is the capital of the UK.",
    "how do plants get their energy": "Leaves turn sunlight into sugar by photosynthesis.",
    "my laptop will not turn on": "If a computer fails to start, check its battery and charger.",
}
PASSAGES = (*ANSWERS.values(), "Knead the dough and let it rise.", "Whales are marine mammals.")


@pytest.mark.parametrize(
    ("task", "name"),
    [
        ("embed", "sentence-transformers/all-MiniLM-L6-v2"),
        ("rerank", "cross-encoder/ms-marco-MiniLM-L6-v2"),
        ("embed", "Qwen/Qwen3-Embedding-0.6B"),
        ("rerank", "Qwen/Qwen3-Reranker-0.6B"),
    ],
)
def test_real_weights(task, name, sloop, report):
    pulled = sloop("pull", name, check=False)
    if pulled.returncode != 0:
        pytest.skip(f"cannot download {name}: {pulled.stderr.decode().strip()}")
    folder = Path(pulled.stdout.decode().strip())
    for index, question in enumerate(ANSWERS):
        results = from_sloop(sloop, task, name, texts=PASSAGES, query=question)
        scores = results[:-1] @ results[-1] if task == "embed" else results
        assert scores.argmax() == index, question
    ratios = reference_for(task, folder, PASSAGES, question).error_ratios(results)
    report(str(ratios))
    assert ratios.within_bound()
