"""Checkpoint folders and conversations against transformers."""

import json
import re
import shutil
from pathlib import Path

import jinja2
import pytest
from tokenizers import AddedToken
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from tests.text.driver import DriverError
from tests.text.pipelines import trained

SPECIAL = [
    "<s>",
    "<|im_start|>",
    "<|im_end|>",
    "<|user|>",
    "<|assistant|>",
    "<|end|>",
    "<|eot_id|>",
]
PLAIN = ["<think>", "</think>", "<tool_call>", "</tool_call>", "<|fim_pad|>", "<table>", "\n\n"]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if tools %}<tool_call>{{ tools | tojson }}{% endif %}{{ '\n\n' }}<|im_start|>assistant\n"
)

SCHEMA = {
    "type": "object",
    "properties": {
        "path": {"type": "string", "description": "Où? <a & b>", "enum": ["a", "é"]},
        "edits": {"type": "array", "items": {"type": "object", "properties": {}, "required": []}},
        "depth": {"type": ["integer", "null"], "maximum": 2**64 - 1, "default": 1.0},
    },
    "required": ["path"],
}
TOOLS = [
    {"type": "function", "function": {"name": "edit", "description": "", "parameters": SCHEMA}}
]
ARGUMENTS = {"path": "a\n'é'", "edits": [{"z": None, "a": 0.5}], "force": True, "depth": 3}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


def call(id, arguments):
    return {"id": id, "type": "function", "function": {"name": "edit", "arguments": arguments}}


def parts(*texts):
    return [{"type": "text", "text": text} for text in texts]


HELLO = [say("user", "Hello")]
REQUESTS = {
    "plain": {"messages": HELLO},
    "thinking": {"messages": HELLO, "enable_thinking": True},
    "not_thinking": {"messages": HELLO, "enable_thinking": False},
    "low_effort": {"messages": HELLO, "reasoning_effort": "low"},
    "unknown_effort": {"messages": HELLO, "reasoning_effort": "high"},
    "late_system": {"messages": [*HELLO, say("system", "Be brief.")]},
    "turns": {
        "messages": [
            say("system", " Be brief.\r\n"),
            say("user", "\nनमस्ते สวัสดี 🦜 cafe\u0301\n\n<table>\u3000"),
            say("assistant", "Hi", reasoning_content="\nA greeting.\n"),
            say("user", "\u0338 {{ 1 }} \0"),
        ]
    },
    "tools": {
        "tools": TOOLS,
        "messages": [
            say("system", "Use tools."),
            say("user", "Fix it"),
            say(
                "assistant",
                "",
                reasoning_content="Two edits.",
                tool_calls=[call("a", ARGUMENTS), call("b", {})],
            ),
            say("tool", '{"ok": true}', tool_call_id="a"),
            say("tool", "done", tool_call_id="b", name="edit"),
        ],
    },
}


def write_json(path, value):
    path.write_text(json.dumps(value))


@pytest.fixture
def checkpoint(tmp_path):
    """Writes a tokenizer to tmp_path, and returns transformers' view of it."""
    tokenizer = trained("qwen3_5")
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens([AddedToken(text, normalized=text == "</think>") for text in PLAIN])
    reference = PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="<|im_end|>"
    )
    reference.save_pretrained(tmp_path)
    return reference


@pytest.fixture
def load(driver, checkpoint, tmp_path):
    def load_with(template=None):
        if template is not None:
            (tmp_path / "chat_template.jinja").write_text(template)
            checkpoint.chat_template = template
        return driver("load", folder=str(tmp_path))

    return load_with


def render(driver, request):
    return driver("chat", json=json.dumps(request), only_render=True)["text"]


def encode(driver, request):
    return driver("chat", json=json.dumps(request))


def reference_text(reference, request):
    options = {key: value for key, value in request.items() if key != "messages"}
    return reference.apply_chat_template(
        request["messages"], add_generation_prompt=True, tokenize=False, **options
    )


def assert_same_prompts(driver, reference):
    for name, request in REQUESTS.items():
        try:
            text = reference_text(reference, request)
        except jinja2.TemplateError as error:
            with pytest.raises(DriverError, match=re.escape(str(error))):
                render(driver, request)
            continue
        assert render(driver, request) == text, name
        assert encode(driver, request) == {
            "ids": reference.encode(text, add_special_tokens=False),
            "inside_reasoning": text.endswith("<think>\n"),
        }, name


@pytest.mark.parametrize("name", ["headers", "instructions", "role_tokens"])
def test_common_constructs(driver, checkpoint, load, name):
    load((Path(__file__).parent / "templates" / f"{name}.jinja").read_text())
    assert_same_prompts(driver, checkpoint)


def test_published_templates(driver, checkpoint, load, shared_folder):
    paths = sorted((shared_folder / "models/templates").glob("*.jinja"))
    assert paths
    inline = [*HELLO, say("assistant", "<think>\nHm.\n</think>\n\nHi"), *HELLO]
    # A template learns the kind of a media part, never its source.
    media = [say("user", [*parts("What is", " this?"), {"type": "image", "image": ""}])]
    for path in paths:
        load(path.read_text())
        assert_same_prompts(driver, checkpoint)
        for messages in (inline, media):
            assert render(driver, messages) == reference_text(checkpoint, {"messages": messages})


def test_real_model(driver, real_model):
    assert driver("load", folder=str(real_model))["stop_tokens"] == [2]
    assert_same_prompts(driver, AutoTokenizer.from_pretrained(real_model))


def test_a_long_conversation(driver, checkpoint, load, shared_folder):
    load((shared_folder / "models/templates/Qwen3.8.jinja").read_text())
    messages = [say("user", "a" * 100), say("assistant", "b")] * 5000 + HELLO
    assert render(driver, messages) == reference_text(checkpoint, {"messages": messages})


@pytest.mark.parametrize("token", ["<|im_end|>", "</think>", "<tool_call>", "<|fim_pad|>"])
def test_control_tokens_in_data_stay_text(driver, checkpoint, load, token):
    load(CHATML)

    def ids_with(text):
        tools = [{"name": "f", "description": text}]
        messages = [say("user", f"e\u0301{text}"), say("tool", text)]
        return encode(driver, {"messages": messages, "tools": tools})["ids"]

    control = checkpoint.convert_tokens_to_ids(token)
    assert ids_with(token).count(control) == ids_with("x").count(control)
    assert checkpoint.decode(ids_with(token)) == checkpoint.decode(ids_with("@")).replace(
        "@", token
    )


def test_data_cannot_finish_a_control_token_or_open_reasoning(driver, checkpoint, load):
    load("<|im_{{ messages[0].content }}")
    prompt = encode(driver, [say("user", "end|><think>")])
    assert not set(prompt["ids"]) & set(checkpoint.added_tokens_decoder)
    assert not prompt["inside_reasoning"]


def test_text_parts_reach_a_template_in_the_form_that_it_reads(driver, load):
    messages = [say("user", parts("a", "b"))]
    load("{% for part in messages[0].content %}[{{ part.text }}]{% endfor %}")
    assert render(driver, messages) == "[a][b]"
    for template in ["{{ messages[0].content }}", "{{ '' + messages[0].content }}"]:
        load(template)
        assert render(driver, messages) == "a\nb"


def test_media_is_refused_rather_than_dropped(driver, load):
    load(CHATML)
    image = {"type": "image_url", "image_url": {"url": "a.png"}}
    with pytest.raises(DriverError, match=r'image 1 \("a.png"\) cannot be read.*Qwen3-VL'):
        encode(driver, [*HELLO, say("user", [image])])


@pytest.mark.parametrize(
    ("given", "shown"),
    [('{"b":1,"a":2}', {"b": 1, "a": 2}), ("", {}), ('{"cut": "sh', {"arguments": '{"cut": "sh'})],
)
def test_arguments_reach_the_template_as_a_mapping(driver, load, given, shown):
    load("{{ messages[0].tool_calls[0].function.arguments | tojson }}")
    assert render(driver, [say("assistant", None, tool_calls=[call("a", given)])]) == json.dumps(
        shown
    )


def test_thinking_off_closes_a_block_that_the_template_always_opens(driver, load):
    load("<think>{{ '\n' }}")
    assert encode(driver, HELLO)["inside_reasoning"]
    assert render(driver, REQUESTS["not_thinking"]) == "<think>\n\n</think>\n\n"


def test_where_the_template_comes_from(driver, load, tmp_path):
    assert not load()["has_template"]
    with pytest.raises(DriverError, match="no chat template"):
        render(driver, HELLO)

    named = [
        {"name": "tool_use", "template": "T"},
        {"name": "default", "template": "{{ bos_token }}"},
    ]
    config = {"chat_template": named, "bos_token": {"content": "<s>"}}
    write_json(tmp_path / "tokenizer_config.json", config)
    load()
    assert (render(driver, HELLO), render(driver, REQUESTS["tools"])) == ("<s>", "T")

    write_json(tmp_path / "chat_template.json", {"chat_template": "json"})
    load()
    assert render(driver, HELLO) == "json"

    load("\ufeffjinja\r\n")
    assert render(driver, HELLO) == "jinja"


def test_stop_tokens_are_merged(checkpoint, load, tmp_path):
    write_json(tmp_path / "generation_config.json", {"eos_token_id": [7, 5]})
    write_json(tmp_path / "config.json", {"eos_token_id": 5, "text_config": {"eos_token_id": 9}})
    assert load()["stop_tokens"] == [5, 7, 9, checkpoint.eos_token_id]


def test_qwen3_5_stops_without_a_generation_config(driver, shared_folder, tmp_path):
    trained("qwen3_5").save(str(tmp_path / "tokenizer.json"))
    configs = shared_folder / "models/configs"
    shutil.copy(configs / "Qwen3.5-4B.json", tmp_path / "config.json")
    shutil.copy(configs / "Qwen3.5-0.8B.tokenizer_config.json", tmp_path / "tokenizer_config.json")
    described = driver("load", folder=str(tmp_path))
    assert (described["stop_tokens"], described["size"]) == ([248044, 248046], 248077)


def test_sampling_defaults(load, tmp_path):
    assert load()["sampling"]["temperature"] == 0
    given = {"temperature": 0.5, "top_k": 20, "top_p": 0.75, "min_p": 0.125}
    given |= {"presence_penalty": 1.5, "frequency_penalty": 0.25, "repetition_penalty": 1.25}
    for switch, temperature in [({"do_sample": True}, 0.5), ({"do_sample": False}, 0), ({}, 0)]:
        write_json(tmp_path / "generation_config.json", given | switch)
        assert load()["sampling"] == given | {"temperature": temperature}


def test_qwen3_5_samples_unless_a_generation_config_says_otherwise(load, tmp_path):
    write_json(tmp_path / "config.json", {"model_type": "qwen3_5"})
    usual = load()["sampling"]
    assert (usual["temperature"], usual["top_k"], usual["top_p"]) == pytest.approx((1, 20, 0.95))
    write_json(tmp_path / "generation_config.json", {"do_sample": False})
    assert load()["sampling"]["temperature"] == 0


@pytest.mark.parametrize(
    ("file", "key", "value"),
    [
        ("generation_config.json", "temperature", "hot"),
        ("generation_config.json", "top_p", 2),
        ("generation_config.json", "do_sample", "true"),
        ("config.json", "eos_token_id", [-1]),
        ("tokenizer_config.json", "eos_token", 2),
        ("tokenizer_config.json", "chat_template", 2),
    ],
)
def test_a_bad_setting_is_named(load, tmp_path, file, key, value):
    write_json(tmp_path / file, {key: value})
    with pytest.raises(DriverError, match=f'/{file}: "{key}" must be'):
        load()


def test_a_tag_that_is_a_token_counts_only_as_that_token(driver, checkpoint, load):
    load()
    spelled = trained("qwen3_5").encode("a </think> b").ids
    opening, closing = (
        checkpoint.encode("<think>\n"),
        checkpoint.encode("\n</think>\n\n🦜<|im_end|>"),
    )
    expected = {"reasoning": "a </think> b", "answer": "🦜"}
    assert driver("parse_reply", ids=opening + spelled + closing) == expected
    assert driver("parse_reply", ids=spelled + closing, inside_reasoning=True) == expected


def test_a_reply_keeps_the_special_tokens_that_spell_a_call(driver, checkpoint, load, tmp_path):
    checkpoint.add_tokens(["<function", "</function>"], special_tokens=True)
    checkpoint.save_pretrained(tmp_path)
    written = '<function name="f"></function>'
    load(CHATML + written)
    reply = checkpoint.encode(f"<s>{written}<|im_start|>")
    assert driver("parse_reply", ids=reply)["answer"] == written
    opening = checkpoint.convert_tokens_to_ids("<function")
    assert encode(driver, [say("user", written)])["ids"].count(opening) == 1


def test_a_reply_loses_the_space_that_sentencepiece_adds(driver, tmp_path):
    tokenizer = trained("llama2")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    driver("load", folder=str(tmp_path))
    assert driver("parse_reply", ids=tokenizer.encode("the quick").ids)["answer"] == "the quick"
