"""What is particular to OpenAI's Responses."""

import json

import openai
import pytest

from tests.server.harness import END, SCRIPTED_CONTEXT, events, markup, say, thought
from tests.server.protocols import Responses, check_events, tool

RESPONSES = "/v1/responses"
READ = {"type": "function", "strict": False} | tool("read", path={"type": "string"})
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": 'start: "*** Begin Patch" /.*/'}
PATCH = {"type": "custom", "name": "apply_patch", "description": "Edits", "format": GRAMMAR}
NO_THINKING = {"reasoning": {"effort": "none"}}


@pytest.fixture
def sdk(scripted):
    return Responses(scripted).sdk


def streamed(sdk, input="Go", **fields):
    stream = sdk.responses.create(model="any", input=input, stream=True, **fields)
    return check_events([event.to_dict() for event in stream])


def count(sdk, input="Go", **fields):
    return sdk.responses.input_tokens.count(input=input, **fields).input_tokens


@pytest.mark.parametrize("tools", [[], [READ, {"type": "web_search"}]])
def test_case_30_what_codex_sends_is_accepted(sdk, scripted, dictate, tools):
    dictate(thought("Hm."), "Hi", END)
    roles = ["developer", "user", "assistant", "developer", "user"]
    messages = [say(role, f"text{index}") for index, role in enumerate(roles)]
    response = streamed(
        sdk,
        [message | {"type": "message"} for message in messages],
        instructions="Be brief",
        store=False,
        include=["reasoning.encrypted_content"],
        reasoning={"summary": "auto"},
        prompt_cache_key="key",
        tools=tools,
        tool_choice="auto",
        extra_body={"client_metadata": {"a": "b"}},
    )
    reasoning, message = response["output"]
    assert reasoning["summary"] == [{"type": "summary_text", "text": "Hm."}]
    assert message["content"][0]["text"] == "Hi"
    offered = [{"type": "function", "function": tool("read", path={"type": "string"})}]
    prompt = scripted.tokenize(
        messages=[say("system", "Be brief"), *messages], tools=offered if tools else []
    )
    assert response["usage"]["input_tokens"] == len(prompt)


def test_case_31_a_custom_tool_gets_raw_text(sdk, dictate):
    patch = '*** Begin Patch\n-a = "\\n\t\x01"\n+b = {"🦜": 1}\n' * 3 + "*** End Patch"
    dictate(markup("apply_patch", input=patch), END)
    first = streamed(sdk, tools=[PATCH], **NO_THINKING)
    [call] = first["output"]
    assert (call["type"], call["name"], call["input"]) == ("custom_tool_call", "apply_patch", patch)
    assert count(sdk, tools=[PATCH]) > count(sdk, tools=[PATCH | {"format": {"type": "text"}}])

    result = {"type": "custom_tool_call_output", "call_id": call["call_id"], "output": "Done"}
    usage = streamed(sdk, [say("user", "Go"), call, result], tools=[PATCH], **NO_THINKING)["usage"]
    assert usage["input_tokens_details"]["cached_tokens"] >= first["usage"]["total_tokens"] - 64


@pytest.mark.parametrize(
    ("space", "flat"), [("files", "files__read"), ("mcp__a__", "mcp__a__read")]
)
def test_case_31_a_namespace_and_a_name_come_back_apart(sdk, dictate, space, flat):
    tools = [READ, {"type": "namespace", "name": space, "description": "Files", "tools": [READ]}]
    dictate(markup(flat, path="007"), "\n", markup("read", path="b"), END)
    inner, outer = streamed(sdk, tools=tools, **NO_THINKING)["output"]
    assert (inner["namespace"], inner["name"], outer["name"]) == (space, "read", "read")
    assert "namespace" not in outer
    assert json.loads(inner["arguments"]) == {"path": "007"}
    question = say("user", "Go")
    assert count(sdk, [question, inner]) == count(sdk, [question, outer | {"name": flat}]) + 2


def test_tools_may_come_among_the_items_or_from_a_search(sdk, dictate):
    question = say("user", "Go")
    added = {"type": "additional_tools", "role": "developer", "tools": [READ]}
    assert count(sdk, [added, question]) == count(sdk, [added, question], tools=[READ]) > count(sdk)

    query = tool("", query={"type": "string"})["parameters"]
    fields = {"tools": [{"type": "tool_search", "execution": "client", "parameters": query}]}
    dictate(thought("Hm."), markup("tool_search", query="edit"), END)
    _, search = streamed(sdk, **fields)["output"]
    assert (search["type"], search["arguments"]) == ("tool_search_call", {"query": "edit"})

    found = {"type": "tool_search_output", "call_id": search["call_id"], "tools": [PATCH]}
    dictate(thought("Hm."), markup("apply_patch", input="text"), END)
    _, call = streamed(sdk, [question, search, found], **fields)["output"]
    assert (call["type"], call["input"]) == ("custom_tool_call", "text")


@pytest.mark.parametrize("kept", ["content", "summary", "encrypted_content"])
def test_case_32_items_stream_in_order_and_come_back_as_input(sdk, scripted, dictate, kept):
    dictate(thought(scripted.text(200, "items")), "Reading.\n\n", markup("read", path="a"), END)
    fields = {
        "tools": [READ],
        "include": ["reasoning.encrypted_content"],
        "reasoning": {"summary": "auto"} if kept == "summary" else {},
    }
    first = streamed(sdk, kept, **fields)
    reasoning, message, call = first["output"]
    assert (message["type"], call["type"]) == ("message", "function_call")

    result = {"type": "function_call_output", "call_id": call["call_id"], "output": "text"}
    history = [say("user", kept), {"type": "reasoning", kept: reasoning[kept]}, message, call]
    usage = streamed(sdk, [*history, result], **fields)["usage"]
    assert usage["input_tokens_details"]["cached_tokens"] >= first["usage"]["total_tokens"] - 64


def test_the_clients_stream_helper_gathers_a_response(sdk, dictate):
    dictate(thought("Hm."), "Reading.\n\n", markup("read", path="a"), END)
    with sdk.responses.stream(model="any", input="Go", tools=[READ]) as stream:
        response = stream.get_final_response()
    assert [item.type for item in response.output] == ["reasoning", "message", "function_call"]


def test_case_33_a_long_prompt_fails_inside_a_stream(sdk, scripted):
    prompt = "a" * SCRIPTED_CONTEXT
    with scripted.send("POST", RESPONSES, {"input": prompt, "stream": True}) as response:
        assert response.status == 200
        failed = check_events(list(events(response)))
    assert (failed["status"], failed["error"]["code"]) == ("failed", "context_length_exceeded")

    with pytest.raises(openai.BadRequestError) as raised:
        sdk.responses.create(model="any", input=prompt)
    assert raised.value.code == "context_length_exceeded"
    assert f"maximum context length is {SCRIPTED_CONTEXT} tokens" in raised.value.message
    assert f"{count(sdk, prompt)} tokens" in raised.value.message


def test_logprobs_are_given_when_included(sdk):
    fields = {"include": ["message.output_text.logprobs"], "top_logprobs": 2} | NO_THINKING
    [message] = streamed(sdk, max_output_tokens=4, temperature=0, **fields)["output"]
    [part] = message["content"]
    spelled = bytes(byte for token in part["logprobs"] for byte in token["bytes"])
    assert spelled.decode(errors="replace") == part["text"]
    assert {len(token["top_logprobs"]) for token in part["logprobs"]} == {2}


def test_allowed_tools_narrow_the_choice(sdk):
    ping = {"type": "function"} | tool("ping")
    choice = {"type": "allowed_tools", "mode": "required", "tools": [ping]}
    fields = {"tool_choice": choice, "parallel_tool_calls": False} | NO_THINKING
    [call] = streamed(sdk, tools=[READ, ping], temperature=0, **fields)["output"]
    assert (call["name"], json.loads(call["arguments"])) == ("ping", {})


def test_the_model_is_told_of_a_file_in_an_output(sdk):
    def size(output):
        call = {"type": "function_call", "call_id": "a", "name": "read", "arguments": "{}"}
        result = {"type": "function_call_output", "call_id": "a", "output": output}
        return count(sdk, [say("user", "Go"), call, result])

    assert size([{"type": "input_file", "file_id": "b"}]) > size([]) + 20


def test_the_work_of_built_in_tools_in_the_history_reaches_the_model(sdk):
    words = "w" * 100
    history = [
        say("user", "Go"),
        {"type": "web_search_call", "id": "a", "action": {"type": "search", "query": words}},
        {"type": "shell_call", "call_id": "b", "action": {"commands": [words]}},
        {"type": "shell_call_output", "call_id": "b", "output": [{"stdout": words}]},
    ]
    assert count(sdk, history) > count(sdk) + 3 * len(words)


@pytest.mark.parametrize(
    ("fields", "name"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"background": True}, "background"),
        ({"prompt": {"id": "a"}}, "prompt"),
        ({"input": None}, "input"),
        ({"input": [{"id": "msg_1"}]}, "input[0]"),
        ({"input": [{"type": "compaction"}]}, "input[0].type"),
        ({"input": [say("user", [{"type": "input_file"}])]}, "input[0].content[0].type"),
        ({"tools": [{"type": "web_search"}]}, "tools[0]"),
        ({"tools": [READ, PATCH | {"name": "read"}]}, "tools[1]"),
        ({"tools": [READ], "tool_choice": {"type": "web_search"}}, "tool_choice"),
        ({"tools": [READ], "tool_choice": {"type": "function", "name": "f"}}, "tool_choice.name"),
        ({"text": {"format": {"type": "json_schema", "schema": 1}}}, "text.format.schema"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_supported_is_named(scripted, fields, name):
    assert scripted.refusal(RESPONSES, {"input": "Go"} | fields)["error"]["param"] == name
