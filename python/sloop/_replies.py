"""What a chat model is asked for and gives, and its form in Chat Completions."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict


class Settings(TypedDict, total=False):
    """Fields of Chat Completions. What is absent or None has the checkpoint's default."""

    max_tokens: int | None
    temperature: float | None
    top_k: int | None
    top_p: float | None
    min_p: float | None
    presence_penalty: float | None
    frequency_penalty: float | None
    repetition_penalty: float | None
    seed: int | None
    stop: str | Sequence[str] | None
    stop_token_ids: Sequence[int] | None
    ignore_eos: bool | None
    logit_bias: Mapping[int, float] | None
    enable_thinking: bool | None
    reasoning_effort: str | None
    thinking_token_budget: int | None
    response_format: Mapping[str, Any] | None
    tools: Sequence[Mapping[str, Any]] | None
    tool_choice: str | Mapping[str, Any] | None
    parallel_tool_calls: bool | None
    continue_final_message: bool | None
    chat_template_kwargs: Mapping[str, Any] | None


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # JSON, which max_tokens may have cut short.


@dataclass(frozen=True)
class Reply:
    text: str = ""
    reasoning: str = ""
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: Literal["stop", "length", "tool_calls"] | None = None
    prompt_tokens: int = 0
    generated_tokens: int = 0

    def __str__(self) -> str:
        return self.text


def _read_words(message: Mapping[str, Any]) -> tuple[str, str]:
    return message.get("content") or "", message.get("reasoning_content") or ""


def _read_whole(message: Mapping[str, Any], finish_reason: Any, usage: Mapping[str, int]) -> Reply:
    calls = tuple(
        ToolCall(call["id"], call["function"]["name"], call["function"]["arguments"])
        for call in message.get("tool_calls", ())
    )
    tokens = usage["prompt_tokens"], usage["completion_tokens"]
    return Reply(*_read_words(message), calls, finish_reason, *tokens)


def read_reply(answer: Mapping[str, Any]) -> Reply:
    (choice,) = answer["choices"]
    return _read_whole(choice["message"], choice["finish_reason"], answer["usage"])


class StreamReader:
    """Passes words on at once, and keeps the rest for the last piece."""

    def __init__(self) -> None:
        self._calls: list[dict[str, Any]] = []
        self._finish_reason = None

    def read(self, chunk: Mapping[str, Any]) -> Reply | None:
        if not chunk["choices"]:
            return _read_whole({"tool_calls": self._calls}, self._finish_reason, chunk["usage"])
        (choice,) = chunk["choices"]
        self._finish_reason = choice["finish_reason"] or self._finish_reason
        for call in choice["delta"].get("tool_calls", ()):
            if "id" in call:
                self._calls.append(call)
            else:
                self._calls[call["index"]]["function"]["arguments"] += call["function"]["arguments"]
        words = _read_words(choice["delta"])
        return Reply(*words) if any(words) else None
