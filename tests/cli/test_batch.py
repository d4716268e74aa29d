"""`sloop batch` on a small hybrid with random weights, where each byte is a token."""

import json
import random
import resource
import signal
import subprocess
import time

import pytest
from terminal import CTRL_C, Terminal

CONFIG = {
    "model_type": "qwen3_5_text",
    "vocab_size": 301,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 32,
    "max_position_embeddings": 1 << 18,
    "full_attention_interval": 2,
    "linear_num_key_heads": 1,
    "linear_num_value_heads": 2,
    "linear_key_head_dim": 16,
    "linear_value_head_dim": 16,
}
PATIENCE = 120  # Seconds. Only a broken job takes this long.


def request(name, tokens=4, **fields):
    body = {"prompt": f"{name} says", "max_tokens": tokens, "temperature": 0, "ignore_eos": True}
    return {"custom_id": name, "method": "POST", "url": "/v1/completions", "body": body | fields}


def requests(count, tokens=4):
    return [request(f"é-{number}", tokens) for number in range(count)]


def encoded(line):
    return line if isinstance(line, bytes) else json.dumps(line).encode()


class Job:
    def __init__(self, program, folder):
        self.input, self.output = folder / "in put.jsonl", folder / "out put.jsonl"
        (folder / "config.json").write_text(json.dumps(CONFIG))
        self.program = [program, "batch", folder, "--random-weights", "--device", "cpu"]

    def write(self, lines):
        self.input.write_bytes(b"".join(encoded(line) + b"\n" for line in lines))

    def command(self, active=4):
        files = ["--input", self.input, "--output", self.output]
        return [*self.program, *files, "--threads", "1", "--max-active-requests", str(active)]

    def run(self, status=0, active=4, **options):
        result = subprocess.run(
            self.command(active), capture_output=True, text=True, timeout=PATIENCE, **options
        )
        assert (result.returncode, result.stdout) == (status, ""), result.stderr
        return result.stderr

    def start(self):
        return subprocess.Popen(self.command(), stderr=subprocess.DEVNULL)

    def line_count(self):
        return self.output.read_bytes().count(b"\n") if self.output.exists() else 0

    def wait_for_lines(self, count):
        deadline = time.monotonic() + PATIENCE
        while self.line_count() < count:
            assert time.monotonic() < deadline
            time.sleep(0.002)

    def answers(self):
        lines = [json.loads(line) for line in self.output.read_bytes().splitlines()]
        return sorted(lines, key=lambda line: line["sloop"]["line"])

    def texts(self):
        return [(a["custom_id"], a["response"]["body"]["choices"]) for a in self.answers()]


@pytest.fixture
def job(build_folder, tmp_path):
    return Job(build_folder / "sloop", tmp_path)


def test_answers_are_openai_batch_lines(job):
    from openai.types import Completion
    from openai.types.chat import ChatCompletion

    chat = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 3}
    job.write([request("text"), {"custom_id": "chat", "url": "/v1/chat/completions", "body": chat}])
    assert job.run().endswith("done: 2 of 2 answered, 0 with errors\n")

    text, chat = job.answers()
    assert list(text) == ["sloop", "id", "custom_id", "response", "error"]
    assert (text["sloop"]["format"], text["custom_id"], text["error"]) == (1, "text", None)
    assert text["id"] != chat["id"]
    assert text["response"]["status_code"] == chat["response"]["status_code"] == 200
    assert Completion.model_validate(text["response"]["body"]).usage.completion_tokens == 4
    assert ChatCompletion.model_validate(chat["response"]["body"]).usage.prompt_tokens > 0
    assert sorted(path.name for path in job.output.parent.iterdir()) == [
        "config.json",
        job.input.name,
        job.output.name,
    ]


def test_half_an_emoji_is_answered_as_the_server_would(job):
    job.write([request("half", prompt="a\ud83d"), request("replaced", prompt="a\ufffd")])
    job.run()
    (name, half), (_, replaced) = job.texts()
    assert (name, half) == ("half", replaced)


def test_short_requests_pass_a_long_one_and_get_what_they_would_alone(job):
    job.write([request("long", 3000), *requests(20)])
    job.run()
    assert json.loads(job.output.read_bytes().splitlines()[-1])["custom_id"] == "long"
    together = job.texts()
    assert len({json.dumps(choices) for _, choices in together}) > 2
    job.output.unlink()
    job.run(active=1)
    assert job.texts() == together


def test_more_choices_than_a_server_would_queue(job):
    job.write(request(str(number), 1, n=128) for number in range(16))
    assert "16 of 16 answered, 0 with errors" in job.run(active=8)


def test_bad_lines_get_errors_with_their_numbers_and_the_rest_go_on(job):
    bad = [
        (b'{"custom_id": "cut', "invalid_json_line", None),
        (b'{"custom_id": "\xe9"}', "invalid_json_line", None),
        (b"[" * 100_000, "invalid_json_line", None),
        (b"x" * (33 << 20), "line_too_large", None),
        (request("first", 9), "duplicate_custom_id", None),
        (request("first"), "duplicate_custom_id", None),
        ([], "invalid_request", None),
        ([], "invalid_request", None),
        (request(7), "invalid_request", None),
        (request("get") | {"method": "GET"}, "invalid_request", "get"),
        (request("url") | {"url": None}, "invalid_request", "url"),
        (request('bo"dy\n') | {"body": "{}"}, "invalid_request", 'bo"dy\n'),
    ]
    refused = [request("stream", stream=True), request("route") | {"url": "/v1/none"}]
    job.write([request("first"), b"", *(line for line, _, _ in bad), *refused, request("last")])
    assert "line 3 is not valid JSON" in job.run()

    answers = job.answers()
    errors = [answer for answer in answers if answer["error"]]
    assert [(a["error"]["code"], a["custom_id"]) for a in errors] == [case[1:] for case in bad]
    for number, answer in enumerate(errors, 3):
        assert (answer["error"]["line"], answer["response"]) == (number, None)
        assert answer["error"]["message"].startswith(f"line {number} ")
    statuses = {a["custom_id"]: a["response"]["status_code"] for a in answers if not a["error"]}
    assert statuses == {"first": 200, "stream": 400, "route": 404, "last": 200}

    # A finished job loads no model.
    assert job.run() == "done: 16 of 16 answered, 14 with errors\n"
    assert job.answers() == answers


def test_files_as_editors_save_them(job):
    lines = [*requests(2), request("past a block", user="x" * 200_000)]
    job.write(lines)
    job.run()
    clean = job.texts()

    saved = (json.dumps(line, ensure_ascii=False, separators=(",", ":")) for line in lines)
    job.input.write_bytes("\r\n \t\r\n".join(saved).encode("utf-8-sig"))
    job.output.write_bytes(b"\xef\xbb\xbf" + job.output.read_bytes().replace(b"\n", b"\r\n"))
    assert job.run() == "done: 3 of 3 answered, 0 with errors\n"
    job.output.unlink()
    job.run()
    assert job.texts() == clean
    assert [answer["sloop"]["line"] for answer in job.answers()] == [1, 3, 5]


def test_an_output_cut_anywhere_is_completed(job):
    job.write(requests(3))
    job.run()
    whole, expected = job.output.read_bytes(), job.texts()
    first = whole.index(b"\n")
    cuts = [0, 1, 15, first - 1, first, first + 1, first + 2, len(whole) - 1]
    remains = [whole[:cut] for cut in cuts + random.Random(0).sample(range(len(whole)), 8)]
    for remainder in [*remains, whole[: first + 1] + bytes(99), whole[: first + 9] + bytes(99)]:
        job.output.write_bytes(remainder)
        job.run()
        assert job.texts() == expected
        assert job.output.read_bytes().startswith(remainder[: remainder.rfind(b"\n") + 1])


def test_a_job_that_is_killed_again_and_again_answers_each_id_once(job):
    lines = requests(300, tokens=30)
    job.write(lines)
    for stop in [signal.SIGKILL, signal.SIGTERM, signal.SIGKILL]:
        before = job.line_count()
        with job.start() as process:
            job.wait_for_lines(before + 5)
            process.send_signal(stop)
    assert job.line_count() < len(lines)
    assert "resuming: " in job.run()
    assert [name for name, _ in job.texts()] == [line["custom_id"] for line in lines]


def test_a_full_disk_stops_the_job_and_loses_nothing(job):
    job.write(requests(20))
    report = job.run(1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000)))
    assert f"cannot write {job.output}" in report
    job.run()
    assert [name for name, _ in job.texts()] == [line["custom_id"] for line in requests(20)]


def test_answers_follow_their_ids_when_the_input_is_edited(job):
    job.write([request("a"), request("b")])
    job.run()
    before = job.output.read_bytes()

    job.write([request("b", 5)])
    assert 'custom_id "b"' in job.run(1)
    assert job.output.read_bytes() == before

    job.write([request("c"), request("b"), request("a")])
    job.run()
    assert json.loads(job.output.read_bytes().removeprefix(before))["custom_id"] == "c"


@pytest.mark.parametrize(
    "contents",
    [
        b"my notes",
        b"my notes\n",
        bytes(100),
        b'{"id": "batch_req_1", "custom_id": "a", "response": null, "error": null}',
        b'{"sloop":{"format":2,"line":1,"digest":""},"custom_id":"a"}\n',
        b'{"sloop":{"format":1,"line":1,"dig\nmy notes\n{"sloop"',
    ],
    ids=["unended", "text", "zeros", "another tool's", "later format", "damaged"],
)
def test_a_file_that_is_not_its_output_is_left_alone(job, contents):
    job.write([request("a")])
    job.output.write_bytes(contents)
    assert f"line 1 of {job.output} is not an answer" in job.run(1)
    assert job.output.read_bytes() == contents


def test_paths_that_cannot_serve(job):
    assert f"cannot read {job.input}" in job.run(1)
    assert not job.output.exists()
    job.write([request("a")])
    job.output.symlink_to(job.input)
    assert "both the input and the output" in job.run(1)
    job.output = job.input.parent
    assert "must be a regular file" in job.run(1)


def test_an_empty_input_is_an_empty_job(job):
    job.write([])
    assert job.run() == "done: 0 of 0 answered, 0 with errors\n"
    assert job.answers() == []


def test_progress_a_second_run_and_ctrl_c(job):
    job.write([request("short"), request("endless", 250_000)])
    with Terminal(*job.command()) as terminal:
        terminal.expect(" 50% 1 of 2 answered, 0 with errors, 0:")
        terminal.expect(" left")
        assert "another batch job is writing it" in job.run(1)
        terminal.type(CTRL_C)
        terminal.expect("interrupted: 1 of 2 answered")
        assert terminal.process.wait(PATIENCE) == 130
    assert [name for name, _ in job.texts()] == ["short"]
