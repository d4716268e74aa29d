"""What a model writes, as each protocol's official client sees it."""

import json

import pytest

from tests.server.harness import END, LONG_TOKEN, SCRIPTED_CONTEXT, markup, say, thought
from tests.server.protocols import (
    PROTOCOLS,
    Call,
    ChatCompletions,
    Messages,
    Ollama,
    Responses,
    tool,
)

STRING = {"type": "string"}
READ = tool("read", path=STRING)
NUMBER = {
    "type": "object",
    "properties": {"n": {"type": "integer", "minimum": 0, "maximum": 99}},
    "required": ["n"],
    "additionalProperties": False,
}
CITIES = ["Paris", "Rome"]
WEATHER = tool("get_weather", city={"type": "string", "enum": CITIES})

with_tool_choice = pytest.mark.parametrize("protocol", [ChatCompletions, Messages, Responses])


@pytest.mark.parametrize("stream", [False, True])
def test_case_01_a_tool_result_reuses_the_prompt_and_the_reply(client, scripted, dictate, stream):
    seed = f"{type(client).__name__} {stream}"
    edits = [{"old": scripted.text(100, seed), "new": "é"}]
    call = markup("edit", path="a.py", edits=json.dumps(edits, ensure_ascii=False))
    dictate(thought(scripted.text(100, "thought")), "I will edit.\n\n", call, END)
    tools = [tool("edit", edits={"type": "array"}, path=STRING)]
    history = [say("user", scripted.text(200, seed))]
    first = client.ask(history, tools=tools, stream=stream)
    assert first.calls == [Call("edit", {"path": "a.py", "edits": edits})]
    assert list(first.calls[0].arguments) == ["path", "edits"]

    dictate(END)
    before = scripted.metric("cached_tokens_total")
    second = client.ask(history + first.history + client.results(first, "done"), tools=tools)
    reused = scripted.metric("cached_tokens_total") - before
    assert reused >= first.prompt_tokens + first.generated_tokens - 64
    assert second.cached_tokens in (reused, None)


def test_case_06_a_parameter_takes_its_type_from_the_schema(client, dictate):
    cases = {
        "a": ("007", STRING, "007"),
        "b": ("null", STRING, "null"),
        "c": ("null", {"type": ["string", "null"]}, None),
        "d": ("True", {"type": "boolean"}, True),
        "e": ("5", {"anyOf": [{"type": "integer"}, {"type": "null"}]}, 5),
        "f": ('{"a":1}', {"$ref": "#/$defs/thing"}, {"a": 1}),
        "g": ("soon", {"type": "integer"}, "soon"),
    }
    texts, schemas, values = ({key: case[n] for key, case in cases.items()} for n in range(3))
    typed = tool("typed", **schemas)
    typed["parameters"]["$defs"] = {"thing": {"type": "object"}}
    dictate(markup("typed", **texts), END)
    reply = client.both_ways(tools=[typed], thinking=False)
    assert (reply.calls, reply.ending) == ([Call("typed", values)], "calls")


def test_case_07_a_value_loses_one_newline_on_each_side_and_nothing_else(client, dictate):
    values = {"old": "    if x:\n", "new": 'a < b && c "</tool_call>" \\n\t🦜'}
    dictate(markup("edit", **values), END)
    reply = client.both_ways(tools=[tool("edit", old=STRING, new=STRING)], thinking=False)
    assert (reply.text, reply.calls) == ("", [Call("edit", values)])


@pytest.mark.parametrize("after", ["", "\n</think>\n\n"])
def test_case_08_a_call_that_ends_the_thinking_is_a_call(client, dictate, after):
    dictate("Hm.\n", markup("read", path="a"), after, END)
    reply = client.both_ways(tools=[READ])
    assert (reply.reasoning.strip(), reply.calls) == ("Hm.", [Call("read", {"path": "a"})])
    assert reply.ending == "calls"


def test_case_08_a_call_before_more_thinking_is_thinking(client, dictate):
    reasoning = f"Maybe {markup('read', path='a')} but no."
    dictate(thought(reasoning), "Hi", END)
    reply = client.both_ways(tools=[READ])
    assert (reply.reasoning, reply.text, reply.calls) == (reasoning, "Hi", [])


def test_case_09_a_long_argument_streams_while_it_is_written(client, dictate):
    dictate(thought("Hm."), "Here.\n\n", markup("read", path=LONG_TOKEN * 200), END)
    reply = client.both_ways(tools=[READ])
    assert (reply.reasoning, reply.text.strip()) == ("Hm.", "Here.")
    assert reply.calls == [Call("read", {"path": LONG_TOKEN * 200})]
    # Ollama's arguments are an object, which cannot come in parts.
    assert isinstance(client, Ollama) or max(map(len, reply.fragments)) <= 20 * len(LONG_TOKEN)


def test_case_10_a_bad_block_never_costs_a_good_one(client, dictate):
    broken = "<tool_call>\nno function\n</tool_call>"
    dictate("Hi\n", markup("read", path="a"), "\n", markup("other", n=1), "\n", broken, END)
    reply = client.both_ways(tools=[READ], thinking=False)
    assert [call.name for call in reply.calls] == ["read", "other"]
    assert isinstance(client, Ollama) or reply.calls[0].id != reply.calls[1].id
    assert reply.text.startswith("Hi")
    assert reply.text.endswith(broken)
    assert reply.ending == "calls"


@pytest.mark.parametrize("stream", [False, True])
def test_case_11_a_call_cut_short_is_not_closed_and_can_be_sent_back(client, dictate, stream):
    tokens = dictate("Hi\n<tool_call>\n<function=read>\n<parameter=path>\nsrc/ma")
    settings = {"tools": [READ], "thinking": False, "stream": stream}
    reply = client.ask("Go", max_tokens=len(tokens), **settings)
    assert reply.ending == "length"
    if isinstance(client, Messages):
        assert reply.calls == [Call("read", {})]
    elif isinstance(client, Ollama):
        assert reply.calls == []
    else:
        assert reply.calls[0].arguments.replace(" ", "") == '{"path":"src/ma'

    dictate("ok", END)
    history = [say("user", "Go"), *reply.history, *client.results(reply, "?"), say("user", "On")]
    assert client.ask(history, **settings).text == "ok"


def test_case_12_characters_arrive_whole_or_replaced(client, scripted, dictate):
    first, second, *_ = scripted.tokenize(content="🦜")
    tokens = dictate(thought("🦜"), "a🦜b", second, "c", first, second)
    reply = client.both_ways(max_tokens=len(tokens))
    assert (reply.reasoning, reply.text, reply.ending) == ("🦜", "a🦜b\ufffdc\ufffd", "length")


def test_case_13_stop_strings_end_the_answer_and_not_the_thinking(client, dictate):
    dictate(thought("Question: why"), "Hello", " world", END)
    reply = client.both_ways(stop=["Question:", "o wo"])
    assert (reply.reasoning, reply.text, reply.ending) == ("Question: why", "Hell", "stop")


@pytest.mark.parametrize("thinking", [True, False])
def test_case_16_case_35_a_schema_holds_the_answer_and_not_the_thinking(client, dictate, thinking):
    dictate(thought("Free {text") if thinking else "")
    reply = client.both_ways(schema=NUMBER, thinking=thinking)
    assert (reply.reasoning, reply.ending) == ("Free {text" if thinking else "", "stop")
    [(key, value)] = json.loads(reply.text).items()
    assert (key, value in range(100)) == ("n", True)


def test_case_16_a_call_remains_possible_beside_a_schema(client, dictate):
    dictate(thought("Hm."), markup("read", path="a"), END)
    assert client.both_ways(schema=NUMBER, tools=[READ]).calls == [Call("read", {"path": "a"})]


def test_case_16_a_keyword_that_cannot_be_enforced_is_named(client):
    with pytest.raises(client.error) as raised:
        client.ask("Go", schema={"type": "array", "uniqueItems": True})
    assert raised.value.status_code == 400
    assert "uniqueItems" in str(raised.value)
    assert "format" in str(raised.value)


@with_tool_choice
@pytest.mark.parametrize("thinking", [True, False])
@pytest.mark.parametrize("choice", ["required", "get_weather"])
def test_case_17_a_call_can_be_required(protocol, scripted, dictate, choice, thinking):
    dictate(thought("Hello?") if thinking else "")
    tools = [WEATHER] if choice == "required" else [READ, WEATHER]
    settings = {"tools": tools, "choice": choice, "parallel": False, "thinking": thinking}
    reply = protocol(scripted).both_ways("Say hello", **settings)
    assert reply.calls in [[Call("get_weather", {"city": city})] for city in CITIES]
    assert reply.ending == "calls"


@with_tool_choice
def test_case_17_calls_can_be_limited_to_one_or_none(protocol, scripted, dictate):
    dictate(markup("read", path="a"), "\n", markup("read", path="b"), END)

    def count(**settings):
        return len(protocol(scripted).both_ways(tools=[READ], thinking=False, **settings).calls)

    assert [count(), count(parallel=False), count(choice="none")] == [2, 1, 0]


@with_tool_choice
def test_a_strict_tool_whose_schema_cannot_be_enforced_is_named(protocol, scripted):
    bad = tool("bad", items={"type": "array", "uniqueItems": True}) | {"strict": True}
    with pytest.raises(protocol.error, match=r"tools\[1\].*uniqueItems"):
        protocol(scripted).ask("Go", tools=[READ, bad])


def test_a_limit_past_the_context_still_runs(client):
    reply = client.ask("a" * (SCRIPTED_CONTEXT - 30), max_tokens=32000)
    assert 0 < reply.generated_tokens <= 30


def test_every_protocol_gives_the_model_the_same_prompt(scripted, dictate):
    dictate(thought("Hm."), "Reading.\n\n", markup("read", path="a"), END)
    counts = set()
    for client in (protocol(scripted) for protocol in PROTOCOLS):
        first = client.ask("Go", tools=[READ])
        history = [say("user", "Go"), *first.history, *client.results(first, "text")]
        counts.add((first.prompt_tokens, client.ask(history, tools=[READ]).prompt_tokens))
    assert len(counts) == 1


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_real_model_answers(protocol, real):
    reply = protocol(real).both_ways("What is the capital of France?", max_tokens=40)
    assert "Paris" in reply.text
    assert reply.ending == "stop"


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_the_real_model_calls_a_tool_and_reads_its_result(protocol, real):
    client = protocol(real)
    history = [say("user", "What is the weather in Paris?")]
    settings = {"tools": [WEATHER], "max_tokens": 40}
    if protocol is Ollama:
        # It has no way to require a call, and so small a model calls only by example.
        examples = []
        weathers = {"Rome": "rainy", "Oslo": "windy", "Lima": "sunny", "Cairo": "hot"}
        for city, weather in weathers.items():
            call = {"function": {"name": "get_weather", "arguments": {"city": city}}}
            examples += [
                say("user", f"What is the weather in {city}?"),
                say("assistant", "", tool_calls=[call]),
                say("tool", f"It is {weather} in {city}."),
                say("assistant", f"It is {weather} in {city}."),
            ]
        history = examples + history
        first = client.both_ways(history, **settings)
    else:
        first = client.both_ways(history, choice="get_weather", parallel=False, **settings)
    assert (first.calls, first.ending) == ([Call("get_weather", {"city": "Paris"})], "calls")

    history += first.history + client.results(first, "It is foggy in Paris.")
    assert "foggy" in client.ask(history, stream=True, **settings).text


def test_a_batch_job_takes_every_protocol(sloop, hybrid_model, tmp_path):
    hello = {"messages": [say("user", "Hi")], "enable_thinking": False, "temperature": 0}
    forced = {"tool_choice": {"function": {"name": "get_weather"}}}
    bodies = {
        "/v1/chat/completions": hello | forced | {"tools": [{"function": WEATHER}]},
        "/v1/messages": hello | {"max_tokens": 1},
        "/v1/responses": {"input": "Hi", "max_output_tokens": 1},
        "/api/chat": hello | {"format": NUMBER},
    }
    lines = [{"custom_id": url, "url": url, "body": body} for url, body in bodies.items()]
    (tmp_path / "in").write_text("\n".join(map(json.dumps, lines)))
    files = ["--input", tmp_path / "in", "--output", tmp_path / "out"]
    sloop("batch", hybrid_model, *files, "--max-context", 2048, "--device", "cpu", "--threads", 1)

    answers = map(json.loads, (tmp_path / "out").read_text().splitlines())
    replies = {answer["custom_id"]: answer["response"]["body"] for answer in answers}
    chat, message, response, line = (replies[url] for url in bodies)
    [call] = chat["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"])["city"] in CITIES
    assert (message["stop_reason"], response["status"]) == ("max_tokens", "incomplete")
    assert list(json.loads(line["message"]["content"])) == ["n"]
