"""Speech over HTTP, through OpenAI's client: a real Whisper, and a random Qwen3-ASR beside it."""

import base64
import re
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest

from tests.server.harness import CHAT, joined, say, wait_for
from tools.media.samples import (
    SPEECH_RATE,
    ffmpeg,
    read_samples,
    words,
    write_samples,
    write_speech,
)

SENTENCE = "The weather is nice today, so we will go to the park."
TRANSCRIPTIONS = "/v1/audio/transcriptions"


@pytest.fixture(scope="module")
def hearing(serve, hybrid_model, whisper, media_model):
    names = [word for name in ("chat", "whisper", "qwen") for word in ("--served-name", name)]
    with serve(
        hybrid_model, whisper, media_model("qwen3_asr"), *names, "--max-context", 512
    ) as server:
        yield server


@pytest.fixture(scope="module")
def clip(tmp_path_factory):
    return write_speech(tmp_path_factory.mktemp("speech") / "clip.wav", SENTENCE)


def transcribe(server, file, model="whisper", **fields):
    return server.client.audio.transcriptions.create(model=model, file=file, **fields)


def spoken(path):
    data = base64.b64encode(path.read_bytes()).decode()
    return {"type": "input_audio", "input_audio": {"data": data, "format": "wav"}}


@pytest.mark.parametrize(
    ("ending", "options"),
    [
        ("wav", ["-ar", 8000]),
        ("wav", ["-ar", 48000, "-ac", 2]),
        ("mp3", ["-ar", 44100]),
        ("flac", []),
        ("m4a", ["-ar", 44100]),
        ("ogg", ["-ar", 44100]),
        ("opus", []),
        ("webm", ["-c:a", "libopus", "-live", 1]),
    ],
)
def test_case_38_every_format_gives_the_words(ending, options, hearing, clip, tmp_path):
    ffmpeg("-i", clip, *options, tmp_path / f"a.{ending}")
    reply = transcribe(hearing, ("misnamed.WAV", (tmp_path / f"a.{ending}").read_bytes()))
    assert words(reply.text) == words(SENTENCE)


def test_case_38_the_language_is_detected_or_obeyed(hearing, clip):
    detected = transcribe(hearing, clip, response_format="verbose_json")
    assert detected.language == "english"
    assert detected.duration == pytest.approx(len(read_samples(clip)) / SPEECH_RATE, abs=1e-3)
    limit = {"max_completion_tokens": 12}
    for model in ("whisper", "qwen"):
        english, german = (
            transcribe(hearing, clip, model, language=code, extra_body=limit).text
            for code in ("en", "de")
        )
        assert english != german
        assert "<asr_text>" not in english


def test_formats_and_streams_agree(hearing, clip):
    text = transcribe(hearing, clip).text
    assert transcribe(hearing, clip, response_format="text") == text + "\n"
    *deltas, done = transcribe(hearing, clip, stream=True)
    assert "".join(event.delta for event in deltas) == done.text == text
    cue = r"00:00:00[,.]\d{3} --> 00:00:0\d[,.]\d{3}\nThe weather"
    assert re.match(rf"1\n{cue}", transcribe(hearing, clip, response_format="srt"))
    assert re.match(rf"WEBVTT\n\n{cue}", transcribe(hearing, clip, response_format="vtt"))
    translated = hearing.client.audio.translations.create(model="whisper", file=clip)
    assert words(translated.text) == words(SENTENCE)


def test_an_audio_part_in_a_chat(hearing, clip):
    create = hearing.client.chat.completions.create
    request = {"model": "whisper", "messages": [say("user", [spoken(clip)])]}
    choice = create(**request).choices[0]
    assert (words(choice.message.content), choice.finish_reason) == (words(SENTENCE), "stop")
    assert joined(create(**request, stream=True)) == choice.message.content

    request["messages"].insert(0, say("system", "gull"))
    qwen = create(**request | {"model": "qwen"}, max_tokens=9).choices[0].message.content
    limit = {"max_completion_tokens": 9}
    assert qwen == transcribe(hearing, clip, "qwen", prompt="gull", extra_body=limit).text


def test_a_clip_is_the_same_alone_and_among_others(hearing, clip, tmp_path):
    clips = [clip, *(write_speech(tmp_path / f"{n}.wav", f"I have {n} boats.") for n in (2, 3))]
    jobs = [(path, model) for path in clips for model in ("whisper", "qwen")]

    def run(job):
        return transcribe(hearing, *job, extra_body={"max_completion_tokens": 16}).text

    with ThreadPoolExecutor(len(jobs)) as pool:
        assert list(pool.map(run, jobs)) == list(map(run, jobs))


def test_silence_has_no_words(hearing, tmp_path):
    assert transcribe(hearing, write_samples(tmp_path / "a.wav", np.zeros(SPEECH_RATE))).text == ""


def test_a_client_that_leaves_stops_the_work(hearing, clip, tmp_path):
    ffmpeg("-stream_loop", 700, "-i", clip, "-ar", 8000, "-c:a", "pcm_u8", tmp_path / "long.wav")
    with transcribe(hearing, tmp_path / "long.wav", stream=True) as stream:
        assert next(stream).type == "transcript.text.delta"
    wait_for(lambda: b'open_requests{model="whisper"} 0' in hearing.send("GET", "/metrics").read())


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"file": ("notes.mp3", b"no sound")}, 'file "notes.mp3": the file is damaged'),
        ({"file": ("a.wav", b"")}, "empty"),
        ({"language": "elvish"}, "elvish"),
        ({"response_format": "diarized_json"}, "response_format"),
        ({"timestamp_granularities": ["word"]}, "words are not timed"),
        ({"temperature": 9}, "temperature"),
        ({"model": "chat"}, "set model to whisper or qwen"),
        ({"model": "qwen", "language": "sw"}, "a Whisper model does"),
        ({"model": "qwen", "prompt": "sail " * 1000}, "--max-context"),
    ],
)
def test_a_bad_upload_is_refused_with_its_cause(fields, reason, hearing, clip):
    with pytest.raises(openai.BadRequestError, match=reason):
        transcribe(hearing, **{"file": clip} | fields)


def test_other_bodies_are_refused_with_their_cause(hearing):
    assert "multipart/form-data" in hearing.refusal(TRANSCRIPTIONS, {})["error"]["message"]
    form = {"Content-Type": "multipart/form-data; boundary=b"}
    with hearing.send(
        "POST", TRANSCRIPTIONS, b"--b\r\nContent-Disposition: form", form
    ) as response:
        assert (response.status, b"last boundary" in response.read()) == (400, True)
    error = hearing.refusal(CHAT, {"model": "whisper", "messages": [say("user", "Hello")]})
    assert "one audio part" in error["error"]["message"]
