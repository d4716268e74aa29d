"""Models that say what a test scripts: a template of each family, and the driver's `reply`."""

import json
from dataclasses import dataclass, field
from pathlib import Path

import pytest
from tokenizers import AddedToken

from tests.text.pipelines import trained

END = "<|im_end|>"
SPECIAL = ["<|im_start|>", END, "<|tool_call|>", "<|/tool_call|>", "<|tool|>", "<|/tool|>"]
SPECIAL += ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>', "<|turn>"]
SPECIAL += ["<function", "</function>", "<param", "</param>"]
PLAIN = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
ENDINGS = ["stop_token", "stop_string", "length", "tool_calls"]
# The published templates, and ours for the families that shared/ lacks.
PUBLISHED = {"qwen_tags": "Qwen3.8", "qwen_json": "Qwen3", "gemma": "gemma-4-E2B-it"}
PUBLISHED |= {"qwen3.5": "Qwen3.5-4B-and-larger", "nemotron": "Nemotron-3-Nano"}
OURS = {"llama": "bare_calls", "minicpm": "param_calls", "phi": "tool_tokens", "no_tools": "chatml"}
FAMILIES = [*PUBLISHED, *OURS]


def tool(name, properties, required=(), **more):
    parameters = {"type": "object", "properties": properties, "required": list(required)}
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


@dataclass
class Reply:
    prompt: list
    ids: list
    fits: bool | None  # Whether the grammar allows the script, if there is a grammar.
    reasoning: str = ""
    text: str = ""
    calls: list = field(default_factory=list)
    fragments: list = field(default_factory=list)
    ending: str | None = None
    stop_string: str = ""

    def add(self, reasoning, text, calls, ending, stop_string):
        """Also checks the order that adapters count on."""
        assert self.ending is None
        assert not (reasoning and (self.text or self.calls))
        assert not text or all(call["complete"] for call in self.calls)
        self.reasoning += reasoning
        self.text += text
        for index, id, name, arguments, complete in calls:
            if name:
                assert all(call["complete"] and call["id"] != id for call in self.calls)
                self.calls.append({"id": id, "name": name, "arguments": "", "complete": False})
            assert index == len(self.calls) - 1 and not self.calls[-1]["complete"]
            self.calls[-1]["arguments"] += arguments
            self.calls[-1]["complete"] = complete
            self.fragments.append(arguments)
        if ending is not None:
            self.ending, self.stop_string = ENDINGS[ending], stop_string

    @property
    def parsed(self):
        return [(call["name"], json.loads(call["arguments"])) for call in self.calls]

    @property
    def content(self):
        calls = [(call["name"], call["arguments"], call["complete"]) for call in self.calls]
        return self.reasoning, self.text, calls, self.ending

    @property
    def message(self):
        calls = [{"id": call["id"], "function": call} for call in self.calls]
        said = {"content": self.text, "reasoning_content": self.reasoning, "tool_calls": calls}
        return {"role": "assistant", **said}


class ScriptedModel:
    def __init__(self, driver, folder, template):
        self.driver = driver
        self.tokenizer = trained("qwen3_5")
        tags = [AddedToken(text, normalized=False) for text in PLAIN if text in template]
        self.tokenizer.add_tokens(tags)
        # Phi's template does not mention the tokens of a call, and only MiniCPM has <function.
        own = [text for text in SPECIAL if text.startswith("<|") or "<param name" in template]
        self.tokenizer.add_special_tokens([*own, "<channel|>", "<tool_call|>"])
        self.tokenizer.save(str(folder / "tokenizer.json"))
        (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": END}))
        (folder / "chat_template.jinja").write_text(template)
        driver("load", folder=str(folder))

    def encode(self, text):
        return self.tokenizer.encode(text).ids

    def decode(self, ids):
        return self.tokenizer.decode(ids, skip_special_tokens=False)

    def __call__(self, output="", step=1, messages=None, thinking=False, **request):
        """Reads `output` (a text or ids), `step` tokens at a time, up to END or as if at a limit.

        The request has tools, a choice (required, none, allowed, single), a schema, stop strings,
        continued, or failed for the last message. With a seed and phrases, the output goes on at
        random within the grammar.
        """
        answer = self.driver(
            "reply",
            messages=messages or [{"role": "user", "content": "Go"}],
            enable_thinking=thinking,
            ids=self.encode(output) if isinstance(output, str) else output,
            step=step,
            **request,
        )
        reply = Reply(answer["prompt"], answer["ids"], answer.get("fits"))
        scored = b""
        for reasoning, text, calls, token_bytes, ending, stop_string in answer["deltas"]:
            reply.add(reasoning, text, calls, ending, stop_string)
            scored += bytes(token_bytes)
        assert scored == reply.text.encode() or "\ufffd" in reply.text
        return reply


@pytest.fixture
def model_of(driver, tmp_path, request):
    def load(family):
        if family in OURS:
            path = Path(__file__).parent / f"templates/{OURS[family]}.jinja"
        else:
            shared = request.getfixturevalue("shared_folder")
            path = shared / f"models/templates/{PUBLISHED[family]}.jinja"
        return ScriptedModel(driver, tmp_path, path.read_text())

    return load
