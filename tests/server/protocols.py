"""Each protocol's official client behind one interface, so that a test can run on all four.

The OpenAI and Anthropic clients check every reply and event against their typed classes.
"""

import contextlib
import json
from dataclasses import dataclass, field

import anthropic
import ollama
import openai

from tests.server.harness import PATIENCE, say


@dataclass
class Call:
    name: str
    arguments: dict | str  # The text, if it is no JSON.
    id: str | None = field(default=None, compare=False)


@dataclass
class Reply:
    reasoning: str
    text: str
    calls: list[Call]
    ending: str  # stop, length or calls.
    prompt_tokens: int
    generated_tokens: int
    cached_tokens: int | None = field(compare=False)
    history: list = field(compare=False)  # The reply as a client sends it back.
    fragments: list[str] = field(compare=False, default_factory=list)  # Of streamed arguments.


def tool(name, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": f"Does {name}", "parameters": schema}


def parsed(arguments):
    with contextlib.suppress(ValueError):
        return json.loads(arguments)
    return arguments


def given(**fields):
    return {name: value for name, value in fields.items() if value is not None}


@dataclass
class Settings:
    stream: bool = False
    thinking: bool = True
    max_tokens: int = 1000
    tools: tuple = ()
    choice: str | None = None  # none, required or a tool's name.
    parallel: bool = True
    schema: dict | None = None
    stop: list | None = None


class Protocol:
    def ask(self, history, **settings):
        history = [say("user", history)] if isinstance(history, str) else history
        return self.send(history, Settings(**settings))

    def both_ways(self, history="Go", **settings):
        """The streamed reply, once the whole one is seen to agree."""
        whole, streamed = (self.ask(history, stream=way, **settings) for way in (False, True))
        assert streamed == whole
        return streamed


class ChatCompletions(Protocol):
    error = openai.APIStatusError

    def __init__(self, server, key="none"):
        self.sdk = server.client_with(key, _strict_response_validation=True)

    def send(self, history, settings):
        choice = settings.choice
        if choice not in (None, "none", "required"):
            choice = {"type": "function", "function": {"name": choice}}
        schema = {"type": "json_schema", "json_schema": {"name": "n", "schema": settings.schema}}
        fields = given(
            model="any",
            messages=history,
            temperature=0,
            max_completion_tokens=settings.max_tokens,
            reasoning_effort="medium" if settings.thinking else "none",
            tools=[{"type": "function", "function": one} for one in settings.tools] or None,
            tool_choice=choice,
            parallel_tool_calls=settings.parallel,
            response_format=settings.schema and schema,
            stop=settings.stop,
        )
        fragments = []
        if settings.stream:
            message, ending, usage = self.gather(fields, fragments)
        else:
            reply = self.sdk.chat.completions.create(**fields)
            [only], usage = reply.choices, reply.usage
            message, ending = only.message.to_dict(), only.finish_reason
        calls = [
            Call(call["function"]["name"], parsed(call["function"]["arguments"]), call["id"])
            for call in message.get("tool_calls", [])
        ]
        return Reply(
            message.get("reasoning_content", ""),
            message["content"] or "",
            calls,
            {"tool_calls": "calls"}.get(ending, ending),
            usage.prompt_tokens,
            usage.completion_tokens,
            usage.prompt_tokens_details.cached_tokens,
            [message],
            fragments,
        )

    def gather(self, fields, fragments):
        *chunks, last = self.sdk.chat.completions.create(
            stream=True, stream_options={"include_usage": True}, **fields
        )
        calls = []
        message = say("assistant", "", reasoning_content="", tool_calls=calls)
        for delta in (chunk.choices[0].delta.to_dict() for chunk in chunks):
            for name in ("content", "reasoning_content"):
                message[name] += delta.get(name, "")
            for call in delta.get("tool_calls", []):
                fragments.append(call["function"]["arguments"])
                if "id" in call:
                    assert call.pop("index") == len(calls)
                    calls.append(call)
                else:
                    calls[call["index"]]["function"]["arguments"] += fragments[-1]
        return message, chunks[-1].choices[0].finish_reason, last.usage

    def results(self, reply, text):
        return [say("tool", text, tool_call_id=call.id) for call in reply.calls]


class Messages(Protocol):
    error = anthropic.APIStatusError

    def __init__(self, server, key="none"):
        self.sdk = anthropic.Anthropic(
            base_url=server.url,
            api_key=key,
            max_retries=0,
            timeout=PATIENCE,
            http_client=anthropic.DefaultHttpxClient(trust_env=False),
            _strict_response_validation=True,
        )

    def send(self, history, settings):
        kinds = {None: "auto", "none": "none", "required": "any"}
        choice = {"type": kinds.get(settings.choice, "tool")}
        if choice["type"] == "tool":
            choice["name"] = settings.choice
        tools = [
            given(
                name=one["name"],
                description=one["description"],
                input_schema=one["parameters"],
                strict=one.get("strict"),
            )
            for one in settings.tools
        ]
        schema = {"format": {"type": "json_schema", "schema": settings.schema}}
        fields = given(
            model="any",
            messages=history,
            extra_body={"temperature": 0},
            max_tokens=settings.max_tokens,
            thinking={"type": "adaptive"} if settings.thinking else None,
            tools=tools or None,
            tool_choice=choice | {"disable_parallel_tool_use": not settings.parallel},
            output_config=settings.schema and schema,
            stop_sequences=settings.stop,
        )
        fragments = []
        if settings.stream:
            with self.sdk.messages.stream(**fields) as stream:
                fragments = [event.partial_json for event in stream if event.type == "input_json"]
                message = stream.get_final_message()
        else:
            message = self.sdk.messages.create(**fields)

        def blocks(kind):
            return [block for block in message.content if block.type == kind]

        usage = message.usage
        return Reply(
            "".join(block.thinking for block in blocks("thinking")),
            "".join(block.text for block in blocks("text")),
            [Call(block.name, block.input, block.id) for block in blocks("tool_use")],
            {"max_tokens": "length", "tool_use": "calls"}.get(message.stop_reason, "stop"),
            usage.input_tokens + usage.cache_read_input_tokens + usage.cache_creation_input_tokens,
            usage.output_tokens,
            usage.cache_read_input_tokens,
            [say("assistant", message.content)],
            fragments,
        )

    def results(self, reply, text):
        result = {"type": "tool_result", "content": text}
        return [say("user", [result | {"tool_use_id": call.id} for call in reply.calls])]


class Responses(Protocol):
    error = openai.APIStatusError

    def __init__(self, server, key="none"):
        self.sdk = server.client_with(key, _strict_response_validation=True)

    def send(self, history, settings):
        choice = settings.choice
        if choice not in (None, "none", "required"):
            choice = {"type": "function", "name": choice}
        schema = {"format": {"type": "json_schema", "name": "n", "schema": settings.schema}}
        fields = given(
            model="any",
            input=history,
            temperature=0,
            max_output_tokens=settings.max_tokens,
            reasoning={"effort": "medium" if settings.thinking else "none"},
            tools=[{"type": "function"} | one for one in settings.tools],
            tool_choice=choice,
            parallel_tool_calls=settings.parallel,
            text=settings.schema and schema,
            extra_body=given(stop=settings.stop),
        )
        fragments = []
        if settings.stream:
            events = list(self.sdk.responses.create(stream=True, **fields))
            check_events([event.to_dict() for event in events])
            response = events[-1].response
            fragments = [one.delta for one in events if one.type.endswith("arguments.delta")]
        else:
            response = self.sdk.responses.create(**fields)

        def items(kind):
            return [item for item in response.output if item.type == kind]

        calls = [
            Call(item.name, parsed(item.arguments), item.call_id) for item in items("function_call")
        ]
        return Reply(
            "".join(part.text for item in items("reasoning") for part in item.content),
            response.output_text,
            calls,
            "length" if response.status == "incomplete" else "calls" if calls else "stop",
            response.usage.input_tokens,
            response.usage.output_tokens,
            response.usage.input_tokens_details.cached_tokens,
            response.output,
            fragments,
        )

    def results(self, reply, text):
        result = {"type": "function_call_output", "output": text}
        return [result | {"call_id": call.id} for call in reply.calls]


def check_events(events):
    """Holds a Responses stream to the protocol's order, and returns its response."""
    assert [event["sequence_number"] for event in events] == list(range(len(events)))
    assert events[0]["type"] == "response.created"
    done, item, text = [], None, ""
    for event in events:
        if event["type"] == "response.output_item.added":
            assert item is None
            item, text = event["item"], ""
            assert item["status"] == "in_progress"
            assert not any(item.get(key) for key in ("summary", "content", "arguments", "input"))
        elif event["type"] == "response.output_item.done":
            whole = event["item"]
            [part] = whole.get("summary") or whole.get("content") or [whole]
            said = part.get("text", part.get("arguments", part.get("input")))
            assert said == text or whole["type"] == "tool_search_call"
            assert (whole["id"], event["output_index"]) == (item["id"], len(done))
            done, item = [*done, whole], None
        elif "item_id" in event:
            assert (event["item_id"], event["output_index"]) == (item["id"], len(done))
            text += event.get("delta", "")
    response = events[-1]["response"]
    assert events[-1]["type"] == f"response.{response['status']}"
    assert (response["id"], response["output"]) == (events[0]["response"]["id"], done)
    assert len({one["id"] for one in done}) == len(done)
    return response


class Ollama(Protocol):
    error = ollama.ResponseError

    def __init__(self, server, key="none"):
        headers = {"Authorization": f"Bearer {key}"}
        self.sdk = ollama.Client(server.url, headers=headers, timeout=PATIENCE, trust_env=False)

    def send(self, history, settings):
        assert (settings.choice, settings.parallel) == (None, True), "Ollama has neither field"
        answer = self.sdk.chat(
            "any",
            history,
            stream=settings.stream,
            think=settings.thinking,
            tools=[{"type": "function", "function": one} for one in settings.tools],
            format=settings.schema,
            options=given(temperature=0, num_predict=settings.max_tokens, stop=settings.stop),
        )
        lines = list(answer) if settings.stream else [answer]
        assert [line.done for line in lines] == [False] * (len(lines) - 1) + [True]
        message = ollama.Message(
            role="assistant",
            content="".join(line.message.content for line in lines),
            thinking="".join(line.message.thinking or "" for line in lines),
            tool_calls=[call for line in lines for call in line.message.tool_calls or []],
        )
        calls = [Call(call.function.name, call.function.arguments) for call in message.tool_calls]
        last = lines[-1]
        return Reply(
            message.thinking,
            message.content,
            calls,
            "calls" if calls and last.done_reason == "stop" else last.done_reason,
            last.prompt_eval_count,
            last.eval_count,
            None,
            [message],
        )

    def results(self, reply, text):
        return [say("tool", text, tool_name=call.name) for call in reply.calls]


PROTOCOLS = [ChatCompletions, Messages, Responses, Ollama]
