"""Starts the request fuzzer from a rich request of each protocol, and each of its fields alone."""

import json
import sys
from pathlib import Path

from tests.server.samples import RICH_REQUESTS

SHORTEST = {"messages": [{"role": "user", "content": "a"}], "input": "a", "prompt": "a"}
EXTRAS = [
    {"logit_bias": {"1": 2}, "stop_token_ids": [1], "n": 2, "seed": 1, "top_logprobs": 2},
    {"prompt": [[1, 2], "a"], "echo": True},
    {"a": "\U0001f99c\n\\", "tools": [{"type": "custom", "name": "a"}]},
    {"context": list(json.dumps({"messages": SHORTEST["messages"]}).encode())},
]

if __name__ == "__main__":
    fields = [{name: value} for body in RICH_REQUESTS.values() for name, value in body.items()]
    bodies = [*RICH_REQUESTS.values(), *(SHORTEST | more for more in fields + EXTRAS)]
    for index, body in enumerate(bodies):
        (Path(sys.argv[1]) / f"body{index}").write_text(json.dumps(body))
