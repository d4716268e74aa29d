"""`sloop run` on a folder that is laid out as Qwen3.5 is published, with narrow layers.

The weights are random, except that the head is set so that each token of a script follows the last.
"""

import itertools
import json
import re
import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from tokenizers import AddedToken, Tokenizer
from transformers import PreTrainedTokenizerFast

from tests.text.pipelines import trained
from tools.random_checkpoint import write_random_checkpoint
from tools.recipes import Recipe

SHARD = "model.safetensors-00001-of-00001.safetensors"
FIRST_ADDED, FIRST_ONLY_IN_CONFIG, BEYOND_THE_TOKENIZER = 248044, 248070, 248100
# A prompt ends in one newline with thinking on, and in two with it off.
SCRIPT = "\nx</think>\n\né<|im_end|>"
QUESTION = "नमस्ते สวัสดี cafe\u0301 2024?"
NARROW_TEXT = {
    "hidden_size": 32,
    "intermediate_size": 32,
    "num_hidden_layers": 4,
    "layer_types": ["linear_attention"] * 3 + ["full_attention"],
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 3,
}
NARROW_VISION = {"depth": 1, "hidden_size": 32, "intermediate_size": 32, "out_hidden_size": 32}


def write_tokenizer(folder, configs):
    path = shutil.copy(
        configs / "Qwen3.5-0.8B.tokenizer_config.json", folder / "tokenizer_config.json"
    )
    added = json.loads(path.read_text())["added_tokens_decoder"]
    description = json.loads(trained("qwen3_5").to_str())
    vocabulary = description["model"]["vocab"]
    vocabulary |= {f"unused{id}": id for id in range(len(vocabulary), FIRST_ADDED)}
    tokenizer = Tokenizer.from_str(json.dumps(description))
    ids = range(FIRST_ADDED, FIRST_ONLY_IN_CONFIG)
    tokenizer.add_tokens([AddedToken(**added[str(id)]) for id in ids])
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def write_weights(folder, configs, script):
    config = json.loads((configs / "Qwen3.5-9B.json").read_text())
    config["text_config"] |= NARROW_TEXT
    config["vision_config"] |= NARROW_VISION
    write_random_checkpoint(Recipe(config, verbatim_config=True), folder)
    tensors = load_file(folder / "model.safetensors")

    table, head = tensors["model.language_model.embed_tokens.weight"], tensors["lm_head.weight"]
    for axis, (token, following) in enumerate(itertools.pairwise(script)):
        table[token, axis] = 1000
        head[following, axis] = 100
        head[BEYOND_THE_TOKENIZER, axis] = 200
    tensors["mtp.fc.weight"] = torch.zeros(32, 64, dtype=torch.bfloat16)
    for name in tensors:
        if name.endswith(("A_log", "linear_attn.norm.weight")):
            tensors[name] = tensors[name].float()

    save_file(tensors, folder / SHARD)
    index = {"weight_map": dict.fromkeys(tensors, SHARD)}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    (folder / "model.safetensors").unlink()
    (folder / "generation_config.json").unlink()


@pytest.fixture(scope="module")
def folder(shared_folder, tmp_path_factory):
    path, configs = tmp_path_factory.mktemp("Qwen3.5 é"), shared_folder / "models/configs"
    script = write_tokenizer(path, configs).encode(SCRIPT).ids
    assert len(set(script)) == len(script)
    write_weights(path, configs, script)
    return path


@pytest.fixture(scope="module")
def reference(folder):
    return PreTrainedTokenizerFast(tokenizer_file=str(folder / "tokenizer.json"))


@pytest.fixture
def run(sloop, folder):
    def streams(*flags, **options):
        result = sloop("run", folder, "--max-tokens", 20, "--max-context", 4000, *flags, **options)
        return result.stdout.decode(), result.stderr.decode()

    return streams


@pytest.fixture
def use_template(shared_folder, folder, reference):
    def use(name):
        source = shared_folder / f"models/templates/{name}.jinja"
        reference.chat_template = shutil.copy(source, folder / "chat_template.jinja").read_text()

    yield use
    (folder / "chat_template.jinja").unlink()


def prompt_lengths(report):
    return [int(count) for count in re.findall(r"\[prompt: (\d+) tokens", report)]


def length_of(reference, messages, **options):
    prompt = reference.apply_chat_template(messages, add_generation_prompt=True, **options)
    return len(prompt["input_ids"])


@pytest.mark.parametrize(("flags", "thinks"), [([], False), (["--think"], True)])
def test_the_smallest_model_thinks_only_on_request(run, flags, thinks):
    answer, report = run("--prompt", QUESTION, *flags)
    assert answer == "é\n"
    assert ("\nx\n" in report) == thinks
    assert "; seed" in report and "stopped" not in report


@pytest.mark.parametrize("template", ["Qwen3.5-4B-and-larger", "Qwen3.6", "Qwen3.8"])
@pytest.mark.parametrize("thinks", [True, False])
def test_a_chat_of_two_turns(run, reference, use_template, template, thinks):
    use_template(template)
    question = {"role": "user", "content": QUESTION}
    # The second page of the cache then ends among the tags that a template may later drop.
    question["content"] += "1" * (129 - length_of(reference, [question], enable_thinking=thinks))
    reply = {"role": "assistant", "content": "é"} | ({"reasoning_content": "x"} if thinks else {})
    flags = [] if thinks else ["--no-think"]
    answers, report = run(*flags, input=f"{question['content']}\n".encode() * 2)

    assert answers == "é\né\n"
    assert report.count("\nx\n") == (2 if thinks else 0)
    assert report.count(" cached)") == 1
    assert prompt_lengths(report) == [
        length_of(reference, messages, enable_thinking=thinks)
        for messages in ([question], [question, reply, question])
    ]


def test_messages_with_tools(run, reference, use_template):
    use_template("Qwen3.6")
    tools = [{"type": "function", "function": {"name": "look_up", "parameters": {}}}]
    messages = [
        {"role": "user", "content": QUESTION},
        {"role": "assistant", "content": "", "tool_calls": [{"name": "look_up", "arguments": {}}]},
        {"role": "tool", "content": "Nothing"},
    ]
    request = json.dumps({"messages": messages, "tools": tools}).encode()
    answer, report = run("--messages", "-", input=request)
    assert answer == "é\n"
    assert prompt_lengths(report) == [length_of(reference, messages, tools=tools)]
