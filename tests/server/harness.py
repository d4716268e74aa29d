"""A running `sloop serve`, and the ways in which tests talk to it."""

import http.client
import json
import os
import random
import socket
import string
import subprocess
import time
from urllib.parse import urlsplit

import openai

PATIENCE = 120  # Seconds. Only a broken server takes this long.
CHAT = "/v1/chat/completions"
END = "<|im_end|>"
LONG_TOKEN = "0123456789" * 10
SCRIPTED_CONTEXT = 4096


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def markup(name, **parameters):
    """A call as the scripted model writes it."""
    tags = "".join(f"<parameter={key}>\n{text}\n</parameter>\n" for key, text in parameters.items())
    return f"<tool_call>\n<function={name}>\n{tags}</function>\n</tool_call>"


def thought(text):
    return f"{text}\n</think>\n\n"


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.02)


class Server:
    def __init__(self, command, env):
        environment = {name: value for name, value in os.environ.items() if name != "SLOOP_API_KEY"}
        self.process = subprocess.Popen(
            [str(word) for word in command],
            env=environment | env,
            stdout=subprocess.PIPE,
            text=True,
        )
        line = self.process.stdout.readline()
        assert line.startswith("listening on "), "the server did not start"
        self.url = line.split()[-1]
        self.address = urlsplit(self.url).hostname, urlsplit(self.url).port
        self.client = self.client_with("none")

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.terminate()
        try:
            assert self.process.wait(PATIENCE) == 0
        finally:
            self.process.kill()
            self.process.stdout.close()

    def client_with(self, key, **options):
        return openai.OpenAI(
            base_url=f"{self.url}/v1",
            api_key=key,
            max_retries=0,
            timeout=PATIENCE,
            http_client=openai.DefaultHttpxClient(trust_env=False),
            **options,
        )

    def chat(self, messages, stream=False, **fields):
        """Greedy and short, unless the fields say otherwise."""
        if isinstance(messages, str):
            messages = [say("user", messages)]
        return self.client.chat.completions.create(
            model="any",
            messages=messages,
            stream=stream,
            extra_body={"temperature": 0, "max_tokens": 8} | fields,
        )

    def complete(self, prompt, stream=False, **fields):
        return self.client.completions.create(
            model="any", prompt=prompt, stream=stream, extra_body={"temperature": 0} | fields
        )

    def send(self, method, path, body=None, headers=None):
        """Returns the response unread. Closing it drops the connection."""
        connection = http.client.HTTPConnection(*self.address, timeout=PATIENCE)
        encoded = json.dumps(body).encode() if isinstance(body, dict) else body
        connection.request(method, path, encoded, {"Connection": "close"} | (headers or {}))
        return connection.getresponse()

    def post(self, path, body):
        with self.send("POST", path, body) as response:
            assert response.status == 200, response.read()
            return json.load(response)

    def refusal(self, path, body, status=400):
        with self.send("POST", path, body) as response:
            assert response.status == status
            return json.load(response)

    def status(self, method, path, body=None, headers=None):
        with self.send(method, path, body, headers) as response:
            return response.status

    def connect(self):
        return socket.create_connection(self.address, timeout=PATIENCE)

    def begin(self, path, body):
        """Sends a request, and returns its socket with nothing read."""
        connection = self.connect()
        connection.sendall(wire(path, body))
        return connection

    def metric(self, name):
        with self.send("GET", "/metrics") as response:
            lines = response.read().decode().splitlines()
        return float(dict(line.split() for line in lines if line[0] != "#")[f"sloop_{name}"])

    def tokenize(self, **fields):
        return self.post("/tokenize", fields)["tokens"]

    def detokenize(self, tokens):
        return self.post("/detokenize", {"tokens": tokens})["prompt"]

    def prompt_of(self, messages, **fields):
        return self.detokenize(self.tokenize(messages=messages, **fields))

    def text(self, tokens, seed):
        """A text of about so many tokens, unlike that of any other seed."""
        words = random.Random(seed).choices(["red", "sea", "boat", "wind", "the", "sail"], k=tokens)
        return self.detokenize(self.tokenize(content=" ".join(words))[:tokens]).strip()

    def script(self, *pieces):
        """Fields that make the model write these tokens, which must differ, and no more.

        Each has a smaller bias than the one before, and the penalty puts it out once it is used.
        """
        tokens = []
        for piece in pieces:
            tokens += [piece] if isinstance(piece, int) else self.tokenize(content=piece)
        assert len(set(tokens)) == len(tokens) <= 9
        bias = {token: 100 - 10 * place for place, token in enumerate(tokens)}
        return {"logit_bias": bias, "presence_penalty": 100, "max_tokens": len(tokens)}

    def letters(self):
        """Fields that keep a random model to text that is tokenised as it was written."""
        return {"logit_bias": dict.fromkeys(self.tokenize(content=string.ascii_lowercase), 100)}


def wire(path, body, headers=""):
    encoded = json.dumps(body)
    return (
        f"POST {path} HTTP/1.1\r\nContent-Length: {len(encoded)}\r\n{headers}\r\n{encoded}".encode()
    )


def read_response(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def events(response):
    """The data of each server-sent event, or each line of JSON, as it comes."""
    for line in response:
        if line.strip() and not line.startswith(b"event: "):
            data = line.decode().removeprefix("data: ").strip()
            yield data if data == "[DONE]" else json.loads(data)


def joined(chunks, field="content"):
    deltas = [choice.delta for chunk in chunks for choice in chunk.choices]
    return "".join(getattr(delta, field, None) or "" for delta in deltas)


def endless(stream=True, **fields):
    """A request that runs until the context is full, which no test waits for."""
    return {"messages": [say("user", "Go on")], "stream": stream, "ignore_eos": True} | fields
