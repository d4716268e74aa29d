"""Bad input gets a 4xx that names the cause, and the next request works."""

import json
import shutil

import pytest

from tests.server.harness import CHAT, END, read_response, say
from tests.server.samples import RICH_REQUESTS

GOOD = {"messages": [say("user", "Hi")], "max_tokens": 1, "temperature": 0}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}


def assert_refused(server, response, status, cause):
    with response:
        assert response.status == status
        error = json.load(response)["error"]
    assert cause in error["message"]
    assert server.status("POST", CHAT, GOOD) == 200


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "not valid JSON"),
        (b'{"messages": [', "not valid JSON"),
        (b'{"messages": "\xff"}', "not valid JSON"),
        (b'{"top_p": 1e999}', "not valid JSON"),
        (b'{"a": "\\', "not valid JSON"),
        (b"[]", "must be a JSON object"),
        (b"{}", '"messages"'),
        (b"[" * 100_000, "nests deeper"),
        (b'{"a": [' + b"0," * 2_000_000 + b"0]}", "JSON values"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_body(hybrid, body, cause):
    assert_refused(hybrid, hybrid.send("POST", CHAT, body), 400, cause)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"messages": []}, "no messages"),
        ({"messages": [say("wizard", "Hi")]}, "message 1"),
        ({"messages": [say("user", [IMAGE])]}, "image"),
        ({"temperature": -1}, '"temperature" must be a number from 0 to 100, not -1'),
        ({"max_tokens": 1.5}, '"max_tokens"'),
        ({"n": 100_000}, '"n"'),
        ({"seed": 2**64}, '"seed"'),
        ({"stop": ["a", 1]}, '"stop[1]"'),
        ({"stop": ["a"] * 65}, '"stop" has 65 items'),
        ({"logit_bias": {"99999": 1}}, '"logit_bias.99999"'),
        ({"logit_bias": {"a" + "é" * 100: 1}}, '"logit_bias.aé'),
        ({"top_logprobs": 21}, '"top_logprobs"'),
        ({"stream_options": {"include_usage": 1}}, '"stream_options.include_usage"'),
        ({"reasoning_effort": "extreme"}, '"reasoning_effort"'),
        ({"response_format": {"type": "yaml"}}, '"response_format.type"'),
        ({"tools": [{"type": "function", "function": {}}]}, '"tools[0].function.name"'),
        ({"tools": [{"type": "custom", "custom": {"name": "f"}}]}, '"tools[0].type"'),
        ({"tool_choice": "required"}, '"tool_choice"'),
        ({"tool_choice": {"function": {"name": "f"}}}, '"tool_choice.function.name"'),
        ({"functions": [{"name": "f"}]}, '"functions"'),
        ({"messages": [say("assistant", "", function_call={})]}, '"messages[0].function_call"'),
        ({"continue_final_message": True}, '"continue_final_message"'),
        ({"best_of": 2}, '"best_of"'),
        ({"min_tokens": 5}, '"min_tokens"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_or_unsupported_field(hybrid, fields, cause):
    assert_refused(hybrid, hybrid.send("POST", CHAT, GOOD | fields), 400, cause)


@pytest.mark.parametrize(
    ("path", "body", "cause"),
    [
        ("/v1/completions", {}, '"prompt"'),
        ("/v1/completions", {"prompt": ""}, "prompt"),
        ("/v1/completions", {"prompt": [[1], [2, 99999]]}, '"prompt[1][1]"'),
        ("/v1/completions", {"prompt": ["a"] * 200, "n": 2}, '"prompt" has 200 items'),
        (
            "/v1/completions",
            {"prompt": [1] * 16_000, "echo": True, "logprobs": 1, "n": 256},
            "echo",
        ),
        ("/v1/completions", {"prompt": "a", "tool_choice": "required"}, '"tool_choice"'),
        ("/tokenize", {"prompt": 5}, '"prompt"'),
        ("/detokenize", {"tokens": [-1]}, '"tokens[0]"'),
    ],
)
def test_bad_input_to_the_other_routes(hybrid, path, body, cause):
    assert_refused(hybrid, hybrid.send("POST", path, body), 400, cause)


def test_no_value_of_any_field_is_a_server_error(hybrid):
    names = """model messages prompt content tokens n seed stop stop_token_ids logit_bias logprobs
        top_logprobs echo temperature top_k top_p min_p presence_penalty repetition_penalty stream
        stream_options tools tool_choice chat_template_kwargs reasoning reasoning_effort thinking
        thinking_token_budget add_generation_prompt best_of"""
    values = [True, 0, -1, 1e-45, 10**30, "", [], [None], [[]], [{}], {"messages": 1}]
    for path in (CHAT, "/v1/completions", "/tokenize"):
        for name in names.split():
            for value in values:
                body = GOOD | {"prompt": "Hi", name: value}
                assert hybrid.status("POST", path, body) in (200, 400), (path, name, value)


def variations(value):
    """The value with each of its parts, at any depth, replaced by one of another type."""
    yield from (None, 1, "x", [], {})
    if isinstance(value, dict):
        for key, member in value.items():
            yield from (value | {key: other} for other in variations(member))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from ([*value[:index], other, *value[index + 1 :]] for other in variations(item))


@pytest.mark.parametrize(("path", "body"), RICH_REQUESTS.items(), ids=RICH_REQUESTS)
def test_no_part_of_any_protocols_request_is_a_server_error(scripted, dictate, path, body):
    dictate(END)
    assert scripted.status("POST", path, body) == 200
    for other in variations(body):
        assert scripted.status("POST", path, json.dumps(other).encode()) in (200, 400), other


def nested_choices(depth):
    """Small to write, with 2 ** depth alternatives."""
    either = [{"anyOf": [{"required": [f"a{n}"]}, {"required": [f"b{n}"]}]} for n in range(depth)]
    return {"type": "object", "allOf": either}


def chain(length):
    links = {str(n): {"items": {"$ref": f"#/$defs/{n + 1}"}} for n in range(length)}
    return {"$ref": "#/$defs/0", "$defs": links | {str(length): {}}}


@pytest.mark.parametrize(
    "schema",
    [
        {"enum": [f"word {n}" for n in range(200_000)]},
        {"type": "string", "pattern": "^((a{1000}){1000}){1000}$"},
        nested_choices(40),
        chain(20_000),
    ],
    ids=["wide", "repeated", "exponential", "deep"],
)
def test_a_schema_too_large_to_compile_is_refused(hybrid, schema):
    wanted = {"type": "json_schema", "json_schema": {"schema": schema}}
    with hybrid.begin(CHAT, GOOD | {"response_format": wanted}) as connection:
        assert hybrid.status("POST", CHAT, GOOD) == 200
        assert_refused(hybrid, read_response(connection), 400, "response_format.json_schema.schema")


def test_a_template_that_runs_away_costs_only_its_request(serve, hybrid_model, tmp_path):
    model = shutil.copytree(hybrid_model, tmp_path / "model")
    (model / "chat_template.jinja").write_text(
        "{% macro again() %}{{ again() }}{% endmacro %}{{ again() if recurse else '' }}"
        "{{ 'a' * (size or 0) }}{{ messages[0].content }}"
    )
    with serve(model, "--max-context", 256) as server:
        for options in ({"recurse": True}, {"size": 10**12}):
            response = server.send("POST", CHAT, GOOD | {"chat_template_kwargs": options})
            assert_refused(server, response, 400, "template")


def test_a_byte_order_mark_and_half_an_emoji_are_accepted(hybrid):
    body = b'\xef\xbb\xbf{"content": "\\ud83e\\udd9c \\ud83e \\udd9c \\\\ud83e"}\r\n'
    tokens = hybrid.post("/tokenize", body)["tokens"]
    assert hybrid.detokenize(tokens) == "🦜 \ufffd \ufffd \\ud83e"


def test_a_wrong_route_or_method(hybrid):
    assert_refused(hybrid, hybrid.send("GET", "/nothing"), 404, "/nothing")
    assert_refused(hybrid, hybrid.send("POST", "/chat/completions", GOOD), 404, "end in /v1")
    assert_refused(hybrid, hybrid.send("POST", "/v1/v1/messages", GOOD), 404, "not end in /v1")
    assert_refused(hybrid, hybrid.send("GET", CHAT), 405, "POST")


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_body(hybrid, chunked):
    blocks = [b" " * (1 << 20)] * 33
    body = iter(blocks) if chunked else b"".join(blocks)
    assert_refused(hybrid, hybrid.send("POST", CHAT, body), 413, "larger than the limit")


@pytest.mark.parametrize(
    ("head", "status", "cause"),
    [
        (b"hello there\r\n\r\n", 400, "not valid HTTP"),
        (b"POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n", 400, "Content-Length"),
        (b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nxyz\r\n", 400, "chunk"),
        (b"GET / HTTP/1.1\r\nA: " + b"a" * 100_000 + b"\r\n\r\n", 431, "headers"),
        (b"GET / HTTP/1.1\r\n" + b"A: a\r\n" * 20_000 + b"\r\n", 431, "headers"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_http(hybrid, head, status, cause):
    with hybrid.connect() as connection:
        connection.sendall(head)
        assert_refused(hybrid, read_response(connection), status, cause)
