"""Times embedding, reranking and decisions beside transformers, both in BF16 with random weights.

Both go from text to results. Sloop's time is that of a whole HTTP request.
"""

import argparse
import contextlib
import json
import random
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from tools.retrieval.checkpoints import random_words, write_side_files
from tools.retrieval.recipes import PUBLISHED_MODELS
from tools.retrieval.reference import ReferenceModel

# Making one reads the system's certificates, which takes longer than a small request.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass(frozen=True)
class Workload:
    name: str
    route: str
    body: dict[str, Any]
    in_transformers: Callable[[ReferenceModel], object]


def passages(count: int) -> list[str]:
    lengths = random.Random(0)
    return [random_words(lengths.randint(32, 480), seed) for seed in range(count)]


def embedding(name: str, texts: list[str], query: bool) -> Workload:
    body = {"input": texts, "input_type": "query" if query else "document"}
    return Workload(
        name,
        "/v1/embeddings",
        body | {"encoding_format": "base64"},
        lambda model: model.embed(texts, query),
    )


def reranking(count: int) -> Workload:
    query, documents = random_words(16, seed=-1), passages(count)
    return Workload(
        f"{count} documents",
        "/v1/rerank",
        {"query": query, "documents": documents, "return_documents": False},
        lambda model: model.rerank(query, documents),
    )


def decision(words: int) -> Workload:
    prompt, question = random_words(words, seed=0), random_words(8, seed=1)
    candidates = [random_words(4, seed) for seed in range(4)]
    return Workload(
        f"a state of {words} tokens",
        "/v1/decide",
        {"prompt": prompt, "question": question, "candidates": candidates},
        lambda model: model.decide(prompt, candidates, question),
    )


WORKLOADS = {
    "embed": [
        embedding("1 query", [random_words(16, seed=0)], query=True),
        embedding("256 passages", passages(256), query=False),
    ],
    "rerank": [reranking(10), reranking(100)],
    "decide": [decision(256), decision(4096)],
}


def median_seconds(work: Callable[[], object], runs: int) -> float:
    """After one run to warm up."""
    seconds = []
    for _ in range(runs + 1):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds[1:])


def post(url: str, workload: Workload) -> Any:
    with OPENER.open(url + workload.route, json.dumps(workload.body).encode()) as response:
        return json.load(response)


@contextlib.contextmanager
def serving(program: Path, model: str, device: str, *flags: str) -> Iterator[Callable[[], str]]:
    """Starts a server, and gives a function that waits for its URL."""
    command = [str(program), "serve", model, "--random-weights", "--port", "0", *flags]
    with subprocess.Popen([*command, "--device", device], stdout=subprocess.PIPE) as server:
        output = server.stdout
        assert output is not None
        try:
            yield lambda: output.readline().decode().split()[-1]
        finally:
            server.terminate()


def compare(name: str, folder: Path, arguments: argparse.Namespace) -> None:
    (folder / "config.json").write_text(json.dumps(PUBLISHED_MODELS[name]))
    write_side_files(PUBLISHED_MODELS[name], folder)
    with serving(arguments.sloop, str(folder), arguments.device) as wait_for_url:
        reference = ReferenceModel(folder, "bfloat16", arguments.device, random_weights=True)
        url = wait_for_url()
        for workload in WORKLOADS[name.rsplit("-")[-1]]:
            tokens = post(url, workload)["usage"]["prompt_tokens"]
            ours = median_seconds(partial(post, url, workload), arguments.runs)
            theirs = median_seconds(partial(workload.in_transformers, reference), arguments.runs)
            figures = f"{tokens} | {ours * 1e3:.1f} | {theirs * 1e3:.1f} | {theirs / ours:.2f}"
            print(f"| {name} | {workload.name} | {figures} |", flush=True)


def parse_arguments(description: str | None, models: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    parser.add_argument("--sloop", type=Path, default="build/sloop")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--runs", type=int, default=5)
    return parser.parse_args()


def main() -> None:
    arguments = parse_arguments(__doc__, list(PUBLISHED_MODELS))
    print("| Model | Input | Tokens | Sloop, ms | transformers, ms | Times as fast |")
    for name in arguments.models:
        with tempfile.TemporaryDirectory(suffix=name) as folder:
            compare(name, Path(folder), arguments)


if __name__ == "__main__":
    main()
