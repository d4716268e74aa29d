"""Starts the form fuzzer from an upload as an HTTP client writes it."""

import sys
from pathlib import Path

import httpx

if __name__ == "__main__":
    fields = {"temperature": "0.5", "include[]": "a"}
    request = httpx.Request("POST", "/", data=fields, files={"file": ("a;b.wav", b"1")})
    seed = request.headers["content-type"].encode() + b"\n" + request.read()
    (Path(sys.argv[1]) / "upload").write_bytes(seed)
