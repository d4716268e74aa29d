"""Embeddings, reranking and decisions over HTTP, from one server that also chats."""

import base64
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import ollama
import openai
import pytest

from tests.server.harness import say, wait_for
from tools.retrieval.checkpoints import random_words

NAMES = {"bert": "bert-embed", "qwen": "qwen3-embed", "judge": "qwen3-rerank", "d3": "d3-decide"}
TEXTS = ["the red boat", "a gull", random_words(150, seed=0)]
TOO_LONG = random_words(300, seed=1)


@pytest.fixture(scope="module")
def several(serve, hybrid_model, retrieval_model):
    names = [word for name in ["chat", *NAMES] for word in ("--served-name", name)]
    others = map(retrieval_model, NAMES.values())
    with serve(hybrid_model, *others, *names, "--max-context", 1024) as server:
        yield server


def embed(server, texts, model="bert", **fields):
    reply = server.client.embeddings.create(model=model, input=texts, extra_body=fields)
    assert [item.index for item in reply.data] == list(range(len(reply.data)))
    return np.array([item.embedding for item in reply.data], dtype=np.float32)


def refusal(server, path, body, status=400):
    with server.send("POST", path, body) as response:
        assert response.status == status
        error = json.load(response)["error"]
    return error if isinstance(error, str) else error["message"]


def printed(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


def test_case_39_base64_equals_floats_in_order(several, sloop, retrieval_model):
    expected = printed(sloop("embed", retrieval_model("bert-embed"), "--device", "cpu", *TEXTS))
    assert np.array_equal(embed(several, TEXTS), np.float32(expected))  # The SDK asks for base64.
    body = {"model": "bert", "input": TEXTS[1]}
    floats, packed = (
        several.post("/v1/embeddings", body | {"encoding_format": form})
        for form in ("float", "base64")
    )
    assert floats["data"][0]["embedding"] == expected[1]
    decoded = np.frombuffer(base64.b64decode(packed["data"][0]["embedding"]), "<f4")
    assert np.array_equal(decoded, np.float32(expected[1]))
    assert floats["usage"] == {"prompt_tokens": 4, "total_tokens": 4}


def test_case_39_dimensions(several):
    start = embed(several, TEXTS)[:, :32]
    unit = start / np.linalg.norm(start, axis=1, keepdims=True)
    assert embed(several, TEXTS, dimensions=32) == pytest.approx(unit, abs=1e-6)
    with pytest.raises(openai.BadRequestError, match="dimensions"):
        embed(several, TEXTS, dimensions=256)


def test_case_39_an_overlong_item_is_named(several):
    with pytest.raises(openai.BadRequestError, match=r"input\[1\] has 302 tokens.* 200") as error:
        embed(several, ["sea", TOO_LONG])
    assert error.value.code == "context_length_exceeded"
    start = " ".join(TOO_LONG.split()[:198])
    assert np.array_equal(embed(several, TOO_LONG, truncate=True), embed(several, start))


def test_a_long_list_keeps_its_order_and_names_its_first_fault(several):
    texts = [random_words(1 + seed % 5, seed) for seed in range(150)]
    together = embed(several, texts)
    for index in (0, 15, 16, 127, 128, 149):
        assert np.array_equal(together[index], embed(several, texts[index])[0])
    texts[131] = texts[140] = TOO_LONG
    with pytest.raises(openai.BadRequestError, match=r"input\[131\] has 302 tokens"):
        embed(several, texts)


def test_prompts_and_token_ids(several, retrieval_model):
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(retrieval_model("qwen3-embed") / "tokenizer.json"))
    ids = tokenizer.encode("Instruct: Find boats\nQuery:red sail<|endoftext|>").ids
    instructed = embed(several, "red sail", "qwen", instruction="Find boats")
    assert np.array_equal(embed(several, ids, "qwen"), instructed)
    assert np.array_equal(embed(several, [ids, ids], "qwen")[1:], instructed)
    spelled = several.post("/v1/embeddings", {"model": "qwen", "input": "<|im_end|>"})
    assert spelled["usage"]["prompt_tokens"] > 2, "a user's text became a control token"


def test_ollama(several):
    client = ollama.Client(several.url, trust_env=False)
    reply = client.embed("BERT:latest", [*TEXTS, TOO_LONG])
    assert np.array_equal(np.float32(reply.embeddings[:3]), embed(several, TEXTS))
    assert client.embeddings("bert", TEXTS[0]).embedding == reply.embeddings[0]
    with pytest.raises(ollama.ResponseError, match="302 tokens"):
        client.embed("bert", TOO_LONG, truncate=False)
    assert client.show("bert").capabilities == ["embedding"]
    assert [model.model for model in client.list().models] == [
        f"{name}:latest" for name in ["chat", *NAMES]
    ]


@pytest.mark.parametrize("path", ["/v1/rerank", "/v2/rerank", "/rerank"])
def test_case_40_rerank(several, sloop, retrieval_model, path):
    flags = ["--json", "--device", "cpu", "--query", "sail", "--instruction", "Find boats"]
    expected = printed(sloop("rerank", retrieval_model("qwen3-rerank"), *flags, *TEXTS))
    body = {"query": "sail", "documents": [{"text": TEXTS[0]}, *TEXTS[1:]], "top_n": 9}
    results = several.post(path, body | {"instruction": "Find boats"})["results"]
    scores = [result["relevance_score"] for result in results]
    assert scores == sorted(scores, reverse=True) == [row["relevance_score"] for row in expected]
    assert 0 < scores[-1] < scores[0] < 1
    assert all(result["document"]["text"] == TEXTS[result["index"]] for result in results)
    [best] = several.post(path, body | {"top_n": 1})["results"]
    assert best["relevance_score"] not in scores, "the instruction changed nothing"


def test_case_40_paris_beats_london(serve, sloop):
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    if sloop("pull", name, check=False).returncode != 0:
        pytest.skip(f"cannot download {name}")
    documents = ["London is the capital of England.", "Paris is the capital of France."]
    with serve(name) as server:
        body = {"query": "What is the capital of France?", "documents": documents}
        paris, london = server.post("/v1/rerank", body)["results"]
        assert (paris["index"], london["index"]) == (1, 0)
        assert paris["relevance_score"] > 0.9 > 0.5 > london["relevance_score"]
        with pytest.raises(openai.BadRequestError, match="start the server with a chat model"):
            server.chat("Hello")


def test_the_query_is_computed_once(several):
    counter = 'task_shared_tokens_total{model="judge"}'
    before = several.metric(counter)
    several.post("/v1/rerank", {"query": random_words(128, seed=0), "documents": TEXTS})
    assert several.metric(counter) - before >= 2 * 128


def test_decide(several, sloop, retrieval_model):
    flags = ["--json", "--device", "cpu", "--prompt", '{"wind": 9}', "reef: less sail", "go on"]
    [expected] = printed(sloop("decide", retrieval_model("d3-decide"), *flags))
    candidates = [{"name": "reef", "description": "less sail"}, "go on"]
    reply = several.post("/v1/decide", {"prompt": {"wind": 9}, "candidates": candidates})
    assert reply["probabilities"] == expected["probabilities"]
    assert sum(reply["probabilities"]) == pytest.approx(1)
    assert reply["choice"] == ["reef", "go on"][np.argmax(reply["probabilities"])]


def test_all_models_at_once_give_what_each_gives_alone(several):
    works = [
        lambda: several.chat("Hello").choices[0].message,
        lambda: embed(several, TEXTS).tolist(),
        lambda: embed(several, TEXTS[::-1]).tolist(),
        lambda: embed(several, TEXTS, "qwen").tolist(),
        lambda: several.post("/rerank", {"query": "sea", "documents": TEXTS})["results"],
    ]
    alone = [work() for work in works]
    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(lambda work: work(), works * 4)) == alone * 4


def test_a_client_that_goes_takes_its_work_along(several):
    tokens, running = (
        f'task_{name}{{model="qwen"}}' for name in ("input_tokens_total", "open_requests")
    )
    before = several.metric(tokens)
    with several.begin("/v1/embeddings", {"model": "qwen", "input": [[5] * 2000] * 200}):
        wait_for(lambda: several.metric(running) == 1)
        assert len(embed(several, "a short one overtakes it", "qwen")) == 1
    wait_for(lambda: several.metric(running) == 0)
    assert several.metric(tokens) - before < 2000 * 200


def test_models_are_listed_with_their_tasks(several):
    listed = {model.id: model.task for model in several.client.models.list()}
    assert listed == {"chat": "chat"} | {name: NAMES[name].split("-")[-1] for name in NAMES}
    assert several.client.models.retrieve("bert").max_model_len == 200


@pytest.mark.parametrize(
    ("path", "model", "status", "message"),
    [
        ("/v1/embeddings", "chat", 400, "a chat model and cannot embed; set model to bert or qwen"),
        ("/api/embed", "judge", 400, "a reranker and cannot embed; set model to bert or qwen"),
        ("/v1/embeddings", None, 400, "several models can embed; set model to bert or qwen"),
        ("/v1/embeddings", "ada", 404, 'there is no model "ada"; set model to bert or qwen'),
        ("/v1/rerank", "bert", 400, "cannot rerank; set model to judge"),
        ("/v1/decide", "chat", 400, "cannot decide; set model to d3"),
        ("/v1/chat/completions", "bert", 400, "cannot chat; set model to chat"),
        ("/v1/messages", "d3", 400, "cannot chat; set model to chat"),
    ],
)
def test_a_wrong_model_says_which_can(several, path, model, status, message):
    body = {"model": model, "input": "sea", "messages": [say("user", "sea")]}
    assert message in refusal(several, path, body, status)


@pytest.mark.parametrize(
    ("path", "body", "named"),
    [
        ("/v1/embeddings", {}, "input"),
        ("/v1/embeddings", {"input": []}, '"input" is empty'),
        ("/v1/embeddings", {"input": ["sea", None]}, "input[1]"),
        ("/v1/embeddings", {"input": [[1], []]}, '"input[1]" is empty'),
        ("/v1/embeddings", {"input": [1, 700]}, "input"),
        ("/v1/embeddings", {"input": ["sea"] * 8193}, "8192"),
        ("/v1/embeddings", {"input": "sea", "encoding_format": "int8"}, "encoding_format"),
        ("/v1/embeddings", {"input": "sea", "prompt_name": "poem"}, 'no prompt named "poem"'),
        ("/v1/rerank", {"documents": ["sea"]}, "query"),
        ("/v1/rerank", {"query": "sea", "documents": [{"title": "x"}]}, "documents[0].text"),
        ("/v1/rerank", {"query": "sea", "documents": ["sea"], "top_n": -1}, "top_n"),
        ("/v1/rerank", {"query": "sea " * 5000, "documents": ["sea"]}, "the query"),
        ("/v1/rerank", {"query": "a", "documents": ["a " * 5000], "truncate": False}, "ments[0]"),
        ("/v1/decide", {"prompt": "sea", "candidates": []}, "1 to 26 candidates"),
        ("/v1/decide", {"prompt": "sea " * 5000, "candidates": ["a"]}, "prompt has"),
    ],
)
def test_a_bad_request_is_named(several, path, body, named):
    model = {"model": "bert"} if "embed" in path else {}
    assert named in refusal(several, path, model | body)
    assert several.status("GET", "/health") == 200
