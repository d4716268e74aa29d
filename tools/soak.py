"""Starts a server, and loads it for a while with requests of every kind, good and bad.

Each conversation is first answered alone. The server is reproducible, so every later answer, in
any protocol and company, must be that text: another would be lost or crossed. Flags that this tool
does not know go to the server.
"""

import argparse
import json
import random
import socket
import statistics
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from tools.served import HOST, Served, serve

CHAT = "/v1/chat/completions"
WORDS = ["red", "sea", "boat", "wind", "the", "sail", "north", "rope", "tide", "gull"]
SCHEMA = {"type": "array", "items": {"type": "integer"}, "minItems": 8}
BAD_BODIES = [b"", b"{", b"[]", b'{"messages": 3}', b"\xff\xfe{}", b"[" * 1000]
# The allocator's arenas settle within this.
MEMORY_SLACK = 0.05


@dataclass(frozen=True)
class Conversation:
    messages: list[dict[str, str]]
    tokens: int
    seed: int
    is_constrained: bool


@dataclass(frozen=True)
class Protocol:
    path: str
    write: Callable[[Conversation], dict[str, Any]]
    text_of_whole: Callable[[Any], str]
    text_of_event: Callable[[Any], str]


def sampling(conversation: Conversation) -> dict[str, Any]:
    return {"temperature": 0.9, "seed": conversation.seed, "ignore_eos": True}


def chat_request(conversation: Conversation) -> dict[str, Any]:
    request = {"messages": conversation.messages, "max_tokens": conversation.tokens}
    if conversation.is_constrained:
        request["response_format"] = {"type": "json_schema", "json_schema": {"schema": SCHEMA}}
    return request | sampling(conversation)


def joined_text(parts: list[Any]) -> str:
    return "".join(part.get("text", "") for part in parts)


PROTOCOLS = [
    Protocol(
        CHAT,
        chat_request,
        lambda answer: answer["choices"][0]["message"]["content"] or "",
        lambda event: "".join(choice["delta"].get("content") or "" for choice in event["choices"]),
    ),
    Protocol(
        "/v1/messages",
        lambda talk: {"messages": talk.messages, "max_tokens": talk.tokens} | sampling(talk),
        lambda answer: joined_text(answer["content"]),
        lambda event: event.get("delta", {}).get("text", ""),
    ),
    Protocol(
        "/v1/responses",
        lambda talk: {"input": talk.messages, "max_output_tokens": talk.tokens} | sampling(talk),
        lambda answer: "".join(joined_text(item["content"]) for item in answer["output"]),
        lambda event: event["delta"] if event["type"] == "response.output_text.delta" else "",
    ),
    Protocol(
        "/api/chat",
        lambda talk: {
            "messages": talk.messages,
            "options": {"num_predict": talk.tokens} | sampling(talk),
        },
        lambda answer: answer["message"]["content"],
        lambda event: event["message"]["content"],
    ),
]


def make_conversations(count: int) -> list[Conversation]:
    """Runs of four that grow turn by turn, from a few shared openings."""
    chance = random.Random(0)

    def say(role: str, words: int) -> dict[str, str]:
        return {"role": role, "content": " ".join(chance.choices(WORDS, k=words))}

    openings = [[say("user", 50), say("assistant", 5)] for _ in range(4)]
    conversations: list[Conversation] = []
    for seed in range(count):
        history = [*conversations[-1].messages, say("assistant", 10)] if seed % 4 else []
        messages = [*(history or chance.choice(openings)), say("user", chance.randint(1, 50))]
        conversations.append(Conversation(messages, chance.randint(8, 96), seed, seed % 9 == 0))
    return conversations


def ask(server: Served, protocol: Protocol, conversation: Conversation, streamed: bool) -> str:
    request = protocol.write(conversation) | {"stream": streamed, "enable_thinking": False}
    status, answer = server.call(protocol.path, request)
    if status != 200:
        raise ValueError(f"status {status}: {answer[:200]!r}")
    if not streamed:
        return protocol.text_of_whole(json.loads(answer))
    lines = (line.removeprefix(b"data: ") for line in answer.split(b"\n"))
    return "".join(protocol.text_of_event(json.loads(line)) for line in lines if line[:1] == b"{")


class Soak:
    def __init__(self, server: Served, conversations: list[Conversation]) -> None:
        self.server = server
        self.expected = [(talk, ask(server, PROTOCOLS[0], talk, False)) for talk in conversations]
        self.counts: Counter[str] = Counter()
        self.faults: list[str] = []
        self.lock = threading.Lock()

    def converse(self, chance: random.Random) -> None:
        conversation, expected = chance.choice(self.expected)
        protocol = PROTOCOLS[0] if conversation.is_constrained else chance.choice(PROTOCOLS)
        text = ask(self.server, protocol, conversation, streamed=chance.random() < 0.5)
        if text != expected:
            raise ValueError(f"{protocol.path} gave {text!r} in place of {expected!r}")

    def disconnect(self, chance: random.Random) -> None:
        """Leaves in the middle of the request, before the answer, or in the middle of that."""
        conversation, _ = chance.choice(self.expected)
        body = json.dumps(chat_request(conversation) | {"stream": True, "max_tokens": 500})
        wire = f"POST {CHAT} HTTP/1.1\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        stage = chance.randrange(3)
        with socket.create_connection((HOST, self.server.port)) as connection:
            connection.sendall(wire[: chance.randrange(len(wire))] if stage == 0 else wire)
            if stage == 2:
                connection.recv(4096)

    def send_bad_body(self, chance: random.Random) -> None:
        status, answer = self.server.call(chance.choice(PROTOCOLS).path, chance.choice(BAD_BODIES))
        if status != 400:
            raise ValueError(f"status {status}: {answer[:200]!r}")

    def look(self, chance: random.Random) -> None:
        path = chance.choice(["/health", "/metrics", "/v1/models", "/"])
        if (status := self.server.call(path)[0]) != 200:
            raise ValueError(f"{path} has the status {status}")

    def send_burst(self, seed: int, requests: int) -> None:
        chance = random.Random(seed)
        kinds = [self.converse, self.disconnect, self.send_bad_body, self.look]
        for kind in chance.choices(kinds, weights=[75, 12, 8, 5], k=requests):
            try:
                kind(chance)
            except (OSError, ValueError, LookupError) as error:
                self.faults.append(f"{kind.__name__}: {error!r}")
            with self.lock:
                self.counts[kind.__name__] += 1

    def settle(self) -> tuple[int, int]:
        """Waits until the server is idle, and gives its resident bytes and open files."""
        for _ in range(600):
            metrics = self.server.metrics()
            if not any(metrics[f"{kind}_requests"] for kind in ("active", "queued", "preempted")):
                return self.server.status_bytes("VmRSS"), self.server.open_files()
            time.sleep(0.1)
        raise SystemExit("the server still works on requests whose clients have gone")


def run_rounds(soak: Soak, options: argparse.Namespace) -> list[tuple[int, int]]:
    """Each round is a burst from all clients at once. They are spread evenly over the time."""
    each = 4
    rounds = max(4, -(-options.requests // (options.clients * each)))
    start = time.monotonic()
    samples = []
    with ThreadPoolExecutor(options.clients) as pool:
        for index in range(rounds):
            seeds = range(index * options.clients, (index + 1) * options.clients)
            list(pool.map(soak.send_burst, seeds, [each] * options.clients))
            time.sleep(max(0, start + (index + 1) * options.seconds / rounds - time.monotonic()))
            samples.append(soak.settle())
    return samples


def judge_growth(soak: Soak, samples: list[tuple[int, int]]) -> None:
    """Compares the last quarter of the time with the second. In the first, the caches fill."""
    quarter = len(samples) // 4
    early, late = samples[quarter : 2 * quarter], samples[-quarter:]
    memory = [statistics.median(size for size, _ in part) for part in (early, late)]
    files = [min(count for _, count in part) for part in (early, late)]
    print(f"resident: {memory[0] / 1e6:.1f} MB, then {memory[1] / 1e6:.1f}")
    tenths = [samples[len(samples) * tenth // 10][0] for tenth in range(10)]
    print("resident by tenths:", *(round(size / 1e6) for size in tenths))
    print(f"open files: {files[0]}, then {files[1]}")
    if soak.counts.total() >= 2000 and memory[1] > memory[0] * (1 + MEMORY_SLACK):
        soak.faults.append("the memory grows")
    if files[1] > files[0] + 2:
        soak.faults.append("the open files grow")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--program", default="build/sloop")
    parser.add_argument("--seconds", type=float, default=1200)
    parser.add_argument("--requests", type=int, default=12_000)
    parser.add_argument("--clients", type=int, default=24, choices=range(1, 257), metavar="N")
    parser.add_argument("--conversations", type=int, default=200)
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as cache:
        pressure: list[object] = ["--max-context", 2048, "--max-active-requests", 8]
        pressure += ["--reproducible", "--cache-dir", cache]
        with serve(options.program, [options.model, *pressure, *flags]) as server:
            soak = Soak(server, make_conversations(options.conversations))
            start = time.monotonic()
            samples = run_rounds(soak, options)
            seconds = time.monotonic() - start
            metrics = server.metrics()
    print(f"{soak.counts.total()} requests in {seconds:.0f} s: {dict(soak.counts)}")
    print(f"different answers: {len({text for _, text in soak.expected})}")
    for name in ("prompt_tokens", "cached_tokens", "restored_tokens", "preemptions"):
        print(f"{name}: {metrics[name + '_total']:.0f}")
    judge_growth(soak, samples)
    if soak.faults:
        sys.exit("\n".join([*soak.faults[:10], f"{len(soak.faults)} faults"]))
    print("no faults")


if __name__ == "__main__":
    main()
