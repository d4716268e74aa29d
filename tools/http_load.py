"""Measures decode throughput through HTTP, to set beside a C<n> row of `sloop bench`.

Each of n streams sends 256 random tokens and decodes greedily, past any end of text. As in
`sloop bench`, only the time in which all n are decoding counts.
"""

import argparse
import asyncio
import bisect
import json
import random
import statistics
import sys
import time
from pathlib import Path

HOST = "127.0.0.1"
PROMPT_TOKENS = 256
# The tokenizer of random weights has a token for each byte, and this many are whole characters.
ASCII_TOKENS = 128
TIME_LIMIT_SECONDS = 300


async def arrivals(
    port: int, prompt: list[int], fields: dict[str, object]
) -> tuple[list[float], int]:
    """When each chunk of text came, and how many tokens there were."""
    body = json.dumps(
        {
            "prompt": prompt,
            "temperature": 0,
            "ignore_eos": True,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        | fields
    )
    reader, writer = await asyncio.open_connection(HOST, port)
    head = f"POST /v1/completions HTTP/1.1\r\nHost: {HOST}\r\nContent-Length: {len(body)}\r\n"
    writer.write(f"{head}Connection: close\r\n\r\n{body}".encode())
    times: list[float] = []
    last = b""
    # The server never cuts an event into several HTTP chunks, so their sizes can be skipped.
    async for line in reader:
        if b'"text":' in line and b'"text":""' not in line:
            times.append(time.perf_counter())
        elif b"{" in line:
            last = line
    writer.close()
    if b'"completion_tokens"' not in last:
        sys.exit(f"a request failed: {last.decode(errors='replace')}")
    return times, json.loads(last.removeprefix(b"data: "))["usage"]["completion_tokens"]


async def run_once(port: int, streams: int, fields: dict[str, object]) -> float:
    prompts = [random.choices(range(ASCII_TOKENS), k=PROMPT_TOKENS) for _ in range(streams)]
    replies = await asyncio.wait_for(
        asyncio.gather(*(arrivals(port, prompt, fields) for prompt in prompts)), TIME_LIMIT_SECONDS
    )
    if any(len(times) < 2 for times, _ in replies):
        sys.exit("a reply had too little text to be timed")
    begin = max(times[0] for times, _ in replies)
    end = min(times[-1] for times, _ in replies)
    if end <= begin:
        sys.exit("the streams never all ran at once: raise --tokens or --max-active-requests")
    # A token that ends no character has no chunk, so a chunk may stand for more than one token.
    decoded = sum(
        (bisect.bisect(times, end) - bisect.bisect(times, begin)) * count / len(times)
        for times, count in replies
    )
    return decoded / (end - begin)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8088, help=f"of a server on {HOST}")
    parser.add_argument("--streams", type=int, default=32, help="at most 128")
    parser.add_argument("--tokens", type=int, default=128, help="of each reply; at most 4096")
    parser.add_argument("--runs", type=int, default=3, help="after a warm-up; at most 20")
    parser.add_argument("--temperature", type=float, default=0)
    parser.add_argument("--schema", type=Path, help="a file with a JSON Schema for the replies")
    arguments = parser.parse_args()
    for name, most in (("port", 65535), ("streams", 128), ("tokens", 4096), ("runs", 20)):
        if not 1 <= getattr(arguments, name) <= most:
            parser.error(f"--{name} must be from 1 to {most}")

    fields = {"max_tokens": arguments.tokens, "temperature": arguments.temperature}
    if arguments.schema:
        try:
            schema = json.loads(arguments.schema.read_bytes())
        except (OSError, ValueError) as error:
            parser.error(f"--schema: {error}")
        fields["response_format"] = {"type": "json_schema", "json_schema": {"schema": schema}}

    try:
        _, *rates = (
            asyncio.run(run_once(arguments.port, arguments.streams, fields))
            for _ in range(1 + arguments.runs)
        )
    except OSError as error:
        sys.exit(f"no result from {HOST} port {arguments.port}: {error!r}")
    each = ", ".join(f"{rate:.1f}" for rate in rates)
    print(f"C{arguments.streams}: {statistics.median(rates):.1f} tok/s (runs: {each})")


if __name__ == "__main__":
    main()
