"""`sloop run` and `sloop tokenize` on the real model."""

import json
import re
import signal
import subprocess

import pytest
from terminal import BACKSPACE, CTRL_C, CTRL_D, LEFT, UP, Terminal

CAPITAL = "What is the capital of France?"
STORY = "Write a very long story about a lighthouse."
SLOW = ["--device", "cpu"]  # A GPU may finish before a test can interrupt it.
GREEDY = ["--temperature", "0"]


@pytest.fixture
def run(sloop, real_model):
    return lambda *flags, **options: sloop("run", real_model, *flags, **options)


@pytest.fixture
def command(build_folder, real_model):
    return [build_folder / "sloop", "run", real_model, *GREEDY, *SLOW]


def prompt_lengths(report):
    return [int(count) for count in re.findall(r"\[prompt: (\d+) tokens", report)]


def linked_copy(model, folder, leave_out):
    for path in model.iterdir():
        if path.name != leave_out:
            (folder / path.name).symlink_to(path)
    return folder


def test_the_answer_alone_goes_to_stdout_and_is_that_of_transformers(run, real_model):
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(real_model)
    prompt = tokenizer.apply_chat_template(
        [{"role": "user", "content": CAPITAL}], add_generation_prompt=True, return_tensors="pt"
    )
    length = prompt["input_ids"].shape[1]
    model = AutoModelForCausalLM.from_pretrained(real_model, dtype=torch.float32)
    tokens = model.generate(**prompt, do_sample=False, max_new_tokens=7)[0, length:]

    result = run("--prompt", CAPITAL, *GREEDY, "--weights", "bf16", "--max-tokens", 7)
    assert result.stdout.decode() == tokenizer.decode(tokens, skip_special_tokens=True) + "\n"
    assert b"Paris" in result.stdout
    assert prompt_lengths(result.stderr.decode()) == [length]
    assert b"\r" not in result.stderr and b"\x1b" not in result.stderr


def test_the_reported_seed_repeats_a_reply(run):
    flags = ["--prompt", STORY, "--temperature", 1.5, "--max-tokens", 16]
    first = run(*flags)
    seed = int(re.search(rb"seed (\d+)", first.stderr)[1])
    assert run(*flags, "--seed", seed).stdout == first.stdout
    assert run(*flags, "--seed", seed + 1).stdout != first.stdout


def test_each_sampling_flag_has_its_effect(sloop, tiny_checkpoint):
    def reply(*flags):
        model = [tiny_checkpoint("qwen3"), "--random-weights"]
        return sloop("run", *model, "--prompt", "Hi", "--seed", 1, *flags).stdout

    greedy = reply(*GREEDY)
    assert reply("--temperature", 5) != greedy
    for narrowest in (["--top-k", 1], ["--top-p", 0], ["--min-p", 1]):
        assert reply("--temperature", 5, *narrowest) == greedy
    for penalty in ("presence", "frequency", "repetition"):
        assert reply(*GREEDY, f"--{penalty}-penalty", 50) != greedy


def test_sampling_defaults_come_from_the_checkpoint(sloop, run, real_model, tmp_path):
    folder = linked_copy(real_model, tmp_path, "generation_config.json")
    settings = {"do_sample": True, "temperature": 3.0, "top_k": 5, "eos_token_id": 2}
    (folder / "generation_config.json").write_text(json.dumps(settings))
    flags = ["--prompt", STORY, "--seed", 7, "--max-tokens", 12]
    spelled_out = run(*flags, "--temperature", 3, "--top-k", 5)
    assert sloop("run", folder, *flags).stdout == spelled_out.stdout


def test_every_way_to_give_a_prompt_agrees(run, tmp_path):
    system, question = "Answer in French, café-style.", "[--%%, {}]"
    path = tmp_path / "mes sagés.json"
    messages = [{"role": "system", "content": system}, {"role": "user", "content": question}]
    path.write_text(json.dumps(messages, indent=1), encoding="utf-8-sig", newline="\r\n")
    flags = [*GREEDY, "--max-tokens", 8]
    results = [
        run(*flags, "--messages", path),
        run(*flags, "--system", system, "--prompt", question),
        run(*flags, "--system", system, "--prompt-file", "-", input=question.encode("utf-8-sig")),
        run(*flags, "--system", system, input=f"\ufeff{question}\r\n\r\n".encode()),
    ]
    assert len({(each.stdout, *prompt_lengths(each.stderr.decode())) for each in results}) == 1


def test_an_empty_value_leaves_the_next_flag_alone(sloop, tiny_checkpoint):
    command = ["run", tiny_checkpoint("qwen3"), "--random-weights", *GREEDY]
    joined = sloop(*command, "--prompt=", "--max-tokens", 4)
    assert joined.stdout == sloop(*command, "--prompt", "", "--max-tokens", 4).stdout


def test_a_model_without_a_template_continues_the_prompt(sloop, real_model, tmp_path):
    folder = linked_copy(real_model, tmp_path, "tokenizer_config.json")
    result = sloop("run", folder, "--prompt", "one, two, three,", *GREEDY, "--max-tokens", 1)
    assert result.stdout.strip() == b"four"
    assert b"no chat template" in sloop("run", folder, check=False).stderr


def test_reasoning_goes_to_stderr_unless_it_is_turned_off(sloop, real_model, tmp_path):
    folder = linked_copy(real_model, tmp_path, "chat_template.jinja")
    (folder / "chat_template.jinja").write_text(
        "<|im_start|>user\n{{ messages[0].content }}<|im_end|>\n<|im_start|>assistant\n"
        "{% if enable_thinking is not false %}<think>{% endif %}"
    )
    command = ["run", folder, "--prompt", CAPITAL, *GREEDY, "--max-tokens", 16]
    thinking = sloop(*command)
    assert thinking.stdout == b"" and b"Paris" in thinking.stderr
    assert b"Paris" in sloop(*command, "--no-think").stdout


def test_a_reply_stops_where_the_context_ends(run):
    assert b"context is full" in run("--prompt", STORY, *GREEDY, "--max-context", 50).stderr


def test_a_piped_chat_remembers_until_it_is_cleared(run):
    lines = b"My name is Ada.\nWhat is my name?\n/clear\nMy name is Ada.\n/exit\nUnread\n"
    result = run(*GREEDY, "--max-tokens", 12, input=lines)
    first, second, third = prompt_lengths(result.stderr.decode())
    assert second > first + 12 and third == first


def test_ctrl_c_ends_a_single_reply(command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, "--prompt", STORY], **pipes) as process:
        assert process.stdout.read(1)
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert process.stderr.read().endswith(b"; interrupted]\n")


def test_a_closed_stdout_ends_it_quietly(command):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, "--prompt", STORY], **pipes) as process:
        process.stdout.close()
        assert process.wait(300) == 141
        assert b"sloop:" not in process.stderr.read()


def test_ctrl_c_stops_a_load(build_folder):
    model = ["qwen3.5-0.8b", "--random-weights", *SLOW]
    with Terminal(build_folder / "sloop", "run", *model) as terminal:
        terminal.expect("% loading")
        terminal.type(CTRL_C)
        terminal.expect("sloop: interrupted")
        assert terminal.process.wait(60) == 130


def test_a_chat_goes_on_after_ctrl_c_and_after_an_error(command):
    with Terminal(*command, "--max-context", 400) as terminal:
        terminal.expect_prompt()
        terminal.type(STORY + "\r")
        terminal.expect("\n")
        terminal.expect("the")
        terminal.type(CTRL_C)
        assert "; interrupted]" in terminal.expect_prompt()

        terminal.type("half a thought")
        terminal.expect("thought")
        terminal.type(CTRL_C)
        assert "[prompt" not in terminal.expect_prompt()

        terminal.type("1" * 400 + "\r")
        assert "context" in terminal.expect_prompt()

        terminal.type("/clear\r")
        terminal.expect_prompt()
        terminal.type(CAPITAL + "\r")
        assert "Paris" in terminal.expect_prompt()

        terminal.type(CTRL_D)
        assert terminal.process.wait(60) == 0
        assert terminal.echoes()


def test_lines_are_edited_as_utf8_in_any_locale(build_folder, tiny_checkpoint):
    # With random weights each byte is a token, so a prompt's length shows what was typed.
    model = [tiny_checkpoint("qwen3"), "--random-weights", "--max-tokens", 1, *GREEDY]
    with Terminal(build_folder / "sloop", "run", *model, env={"LC_ALL": "C"}) as terminal:

        def length(keys):
            terminal.type(keys + "\r")
            terminal.expect("[prompt: ")
            count = int(terminal.expect(" "))
            terminal.expect_prompt()
            terminal.type("/clear\r")
            terminal.expect_prompt()
            return count

        terminal.expect_prompt()
        template = length("a") - 1
        assert length(f"é語x{LEFT}{BACKSPACE}ñ") == template + len("éñx".encode())
        assert length(UP * 2) == template + len("éñx".encode())
        assert length('"""\ra\r\tb\r"""') == template + len("a\n\tb")


@pytest.mark.parametrize("text", ["", "\ufeff Zoë\r\n\0語 🙂 <|im_end|>\n\n"])
def test_tokenize_reads_stdin_byte_for_byte(sloop, real_model, text):
    from tokenizers import Tokenizer

    reference = Tokenizer.from_file(str(real_model / "tokenizer.json"))
    ids = json.loads(sloop("tokenize", real_model, input=text.encode()).stdout)
    assert ids == reference.encode(text, add_special_tokens=False).ids
