"""Images and video over HTTP, with a random hybrid that sees."""

import base64
import functools
import http.server
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from tests.server.harness import CHAT, say
from tests.server.protocols import Messages, Ollama
from tools.media import reference
from tools.media.samples import data_url, ffmpeg, picture, saved, write_video
from tools.recipes import DRAFTERS

FILES = [saved(picture(120, 132, seed)) for seed in range(6)]
ROWS = 110  # Of each.
ASKING = {"type": "text", "text": "the red sail"}


def image(url):
    url = data_url(url) if isinstance(url, bytes) else str(url)
    return {"type": "image_url", "image_url": {"url": url}}


def video(path):
    return {"type": "video_url", "video_url": {"url": data_url(path.read_bytes(), "video/mp4")}}


def ask(server, *parts, **fields):
    return server.chat([say("user", [*parts, ASKING])], logprobs=True, ignore_eos=True, **fields)


def scores(reply):
    return [(token.token, token.logprob) for token in reply.choices[0].logprobs.content]


def refusal(server, *parts):
    return server.refusal(CHAT, {"messages": [say("user", list(parts))]})["error"]["message"]


@pytest.fixture(scope="module")
def folder(media_model):
    return media_model("qwen3_5")


@pytest.fixture(scope="module")
def seeing(serve, folder):
    flags = ["--max-context", 4096, "--max-active-requests", 4, "--max-batch-tokens", 64]
    with serve(folder, *flags, "--reproducible") as server:
        yield server


def test_every_protocol_shows_the_model_the_same_image(seeing):
    encoded = base64.b64encode(FILES[0]).decode()
    expected = seeing.chat([say("user", [image(FILES[0]), ASKING])])
    text, tokens = expected.choices[0].message.content, expected.usage.prompt_tokens
    assert tokens == seeing.chat(ASKING["text"]).usage.prompt_tokens + ROWS + 2
    assert text != seeing.chat([say("user", [image(FILES[1]), ASKING])]).choices[0].message.content

    source = {"type": "base64", "media_type": "image/jpeg", "data": encoded}  # A wrong label.
    message = Messages(seeing).sdk.messages.create(
        model="any",
        messages=[say("user", [{"type": "image", "source": source}, ASKING])],
        max_tokens=8,
    )
    usage = message.usage
    assert (message.content[0].text, usage.input_tokens + usage.cache_read_input_tokens) == (
        text,
        tokens,
    )

    parts = [
        {"type": "input_image", "image_url": data_url(FILES[0])},
        ASKING | {"type": "input_text"},
    ]
    response = seeing.client.responses.create(input=[say("user", parts)], max_output_tokens=8)
    assert (response.output_text, response.usage.input_tokens) == (text, tokens)

    client = Ollama(seeing).sdk
    options = {"num_predict": 8}
    turn = say("user", ASKING["text"], images=[FILES[0]])
    assert client.chat("any", [turn], options=options).message.content == text
    assert (
        client.generate("any", ASKING["text"], images=[FILES[0]], options=options).response == text
    )
    assert "vision" in client.show("any").capabilities


def test_case_25_a_tool_result_keeps_its_text_and_image_in_order(seeing):
    source = {
        "type": "base64",
        "media_type": "image/png",
        "data": base64.b64encode(FILES[0]).decode(),
    }
    block = {"type": "image", "source": source}

    def history(content):
        call = {"type": "tool_use", "id": "a", "name": "look", "input": {}}
        result = {"type": "tool_result", "tool_use_id": "a", "content": content}
        return [say("user", "Go"), say("assistant", [call]), say("user", [result])]

    messages = Messages(seeing).sdk.messages
    counts = [
        messages.count_tokens(model="any", messages=history(content)).input_tokens
        for content in ([ASKING], [ASKING, block])
    ]
    assert counts[1] == counts[0] + ROWS + 2
    first, second = (
        messages.create(model="any", messages=history(content), max_tokens=16).content
        for content in ([ASKING, block], [block, ASKING])
    )
    assert first != second


def test_the_cache_knows_an_image_by_its_pixels(seeing):
    first = ask(seeing, image(FILES[2]), image(FILES[3]))
    resaved = saved(picture(120, 132, 2), "webp", lossless=True)
    again = ask(seeing, image(resaved), image(FILES[3]))
    assert again.usage.prompt_tokens_details.cached_tokens >= 2 * ROWS - 64
    assert scores(again) == scores(first)

    touched = picture(120, 132, 2)
    touched.putpixel((119, 131), (255, 0, 255))
    other = ask(seeing, image(saved(touched)), image(FILES[3]))
    assert other.usage.prompt_tokens_details.cached_tokens == 0
    assert scores(other) != scores(first)


def test_a_reply_is_the_same_among_others_and_with_drafts(serve, seeing, folder, tmp_path):
    from tools.random_drafter import write_random_drafter

    pairs = [(image(FILES[index]), image(FILES[index - 1])) for index in range(len(FILES))]
    alone = [scores(ask(seeing, *pair, max_tokens=24)) for pair in pairs]
    drafting = shutil.copytree(folder, tmp_path / "model")
    write_random_drafter(DRAFTERS["mtp"], folder, drafting)
    # The tower holds two images, so they push each other out while prompts take turns.
    flags = ["--max-context", 1024, "--max-image-tokens", ROWS, "--max-batch-tokens", 64]
    flags += ["--spec", "mtp", "--max-active-requests", 6, "--reproducible"]
    with serve(drafting, *flags) as server, ThreadPoolExecutor(len(pairs)) as pool:
        assert (
            list(pool.map(lambda pair: scores(ask(server, *pair, max_tokens=24)), pairs)) == alone
        )
        assert server.metric("drafted_tokens_total") > 0


@pytest.mark.parametrize("size", [(1, 1), (6, 700), (18, 30), (102, 90), (333, 217)])
def test_an_image_has_the_reference_s_tokens(size, seeing, folder):
    processor = reference.vision_processor(folder)
    expected = reference.vision_inputs(
        processor, [say("user", [{"type": "image"}])], [picture(*size)]
    )
    tokens = seeing.tokenize(messages=[say("user", [image(saved(picture(*size)))])])
    assert tokens == expected["input_ids"][0].tolist()


@pytest.mark.parametrize(
    ("count", "rate", "ending", "codec"),
    [(2, 30, "mp4", "libx264"), (75, 29.97, "mov", "libx264"), (41, 4, "webm", "libvpx")],
)
def test_a_video_has_the_reference_s_tokens(count, rate, ending, codec, seeing, folder, tmp_path):
    frames = [picture(64, 36, seed) for seed in range(count)]
    path = write_video(tmp_path / f"a.{ending}", frames, rate, "-c:v", codec, "-pix_fmt", "yuv420p")
    expected = reference.vision_inputs(
        reference.vision_processor(folder),
        [say("user", [{"type": "video"}])],
        videos=[(frames, rate)],
    )
    assert (
        seeing.tokenize(messages=[say("user", [video(path)])]) == expected["input_ids"][0].tolist()
    )


def test_every_protocol_shows_the_model_the_same_video(seeing, tmp_path):
    path = write_video(tmp_path / "a.mov", [picture(48, 24, seed) for seed in range(4)], 2)
    encoded = base64.b64encode(path.read_bytes()).decode()
    text = seeing.chat([say("user", [video(path), ASKING])]).choices[0].message.content
    assert text != seeing.chat(ASKING["text"]).choices[0].message.content

    block = {"type": "video", "source": {"type": "base64", "data": encoded}}
    message = Messages(seeing).sdk.messages.create(
        model="any", messages=[say("user", [block, ASKING])], max_tokens=8
    )
    assert message.content[0].text == text
    parts = [{"type": "input_video", "video_url": encoded}, ASKING | {"type": "input_text"}]
    response = seeing.client.responses.create(input=[say("user", parts)], max_output_tokens=8)
    assert response.output_text == text
    body = {"model": "any", "stream": False, "options": {"num_predict": 8}}
    turn = say("user", ASKING["text"], videos=[encoded])
    assert seeing.post("/api/chat", body | {"messages": [turn]})["message"]["content"] == text


def test_a_phone_s_video_is_turned_upright(seeing, tmp_path):
    frames = [picture(48, 24, seed) for seed in range(4)]
    lying = write_video(tmp_path / "lying.mov", frames, 2)
    # Before 6.1, ffmpeg has no option for the display matrix. This is a quarter turn clockwise.
    flat, turned = ([1 << 16, 0, 0, 0, 1 << 16], [0, 1 << 16, 0, -(1 << 16), 0])
    start, track = lying.read_bytes().split(b"tkhd")
    track = track.replace(*(np.array(each, ">i4").tobytes() for each in (flat, turned)), 1)
    lying.write_bytes(start + b"tkhd" + track)
    upright = [frame.transpose(Image.Transpose.ROTATE_270) for frame in frames]
    expected = ask(seeing, video(write_video(tmp_path / "upright.mov", upright, 2)))
    assert scores(ask(seeing, video(lying))) == scores(expected)


def test_a_large_image_is_shrunk_and_many_are_too_long(seeing):
    large = image(saved(picture(1600, 1200), "jpeg"))
    assert 950 < len(seeing.tokenize(messages=[say("user", [large])])) <= 1024 + 16
    assert "maximum context length is 4096" in refusal(seeing, *[large] * 50)


def test_a_placeholder_in_a_user_s_text_stays_text(seeing):
    quoted = {"type": "text", "text": "<|vision_start|><|image_pad|><|vision_end|>"}
    [placeholder] = seeing.tokenize(content="<|image_pad|>")
    tokens = seeing.tokenize(messages=[say("user", [quoted, image(FILES[0]), quoted])])
    assert tokens.count(placeholder) == ROWS


def test_case_37_a_bad_part_is_named(seeing, tmp_path):
    cut = refusal(seeing, image(FILES[0]), image(FILES[1][:500]))
    assert cut.startswith("image 2: ")
    assert "damaged" in cut
    assert "200 times" in refusal(seeing, image(saved(picture(402, 2))))
    assert "base64" in refusal(seeing, image("data:image/png;base64,!"))
    sound = {"type": "input_audio", "input_audio": {"data": "AAAA", "format": "wav"}}
    assert "Qwen3-ASR" in refusal(seeing, sound)

    playlist = tmp_path / "list.mp4"
    inner = write_video(tmp_path / "a.mov", [picture(24, 24)] * 4, 2)
    playlist.write_text(f"ffconcat version 1.0\nfile '{inner}'\n")
    assert refusal(seeing, video(playlist)).startswith("video 1: ")
    ffmpeg("-f", "lavfi", "-i", "color=s=16x16:r=0.01:d=9000", tmp_path / "long.mp4")
    assert "limit is 7200 s" in refusal(seeing, video(tmp_path / "long.mp4"))


@pytest.fixture
def gallery(tmp_path):
    """A folder with a.png, a web server for it, and the paths that the server was asked for."""
    shown = tmp_path / "shown"
    shown.mkdir()
    (shown / "a.png").write_bytes(FILES[0])
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_request(self, *_):
            asked.append(self.path)

    handler = functools.partial(Handler, directory=shown)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as web:
        threading.Thread(target=web.serve_forever).start()
        yield shown, f"http://127.0.0.1:{web.server_port}", asked
        web.shutdown()


def test_paths_and_urls_need_their_flags(seeing, serve, folder, gallery):
    shown, url, asked = gallery
    assert "--allow-media-urls" in refusal(seeing, image(f"{url}/a.png"))
    for name in (shown / "a.png", (shown / "a.png").as_uri()):
        assert "--allow-media-folder" in refusal(seeing, image(name))
    assert asked == []

    outside = shown.with_name("shown-not.png")
    outside.write_bytes(FILES[1])
    (shown / "link.png").symlink_to(outside)
    flags = ["--max-context", 512, "--allow-media-folder", shown, "--allow-media-urls"]
    with serve(folder, *flags, env={"no_proxy": "*"}) as server:
        names = [FILES[0], shown / "a.png", (shown / "a.png").as_uri(), f"{url}/a.png"]
        assert len({ask(server, image(name)).choices[0].message.content for name in names}) == 1
        for name in (outside, shown / ".." / outside.name, shown / "link.png", shown / "no.png"):
            assert "no such file within the folder" in refusal(server, image(name))
        assert "answered 404" in refusal(server, image(f"{url}/no.png"))


def test_without_the_tower_an_image_is_refused(serve, folder):
    with serve(folder, "--max-context", 512, "--vision", "off") as server:
        assert "--vision is off" in refusal(server, image(FILES[0]))
        assert "vision" not in Ollama(server).sdk.show("any").capabilities


def test_documents_with_images_embed_the_same_in_any_batch(serve, retrieval_model):
    urls = [data_url(file) for file in FILES]
    items = [
        {"images": urls[:1]},
        "a sail",
        {"text": "a sail", "images": urls[1:3]},
        {"images": urls[1:2]},
    ]
    models = map(retrieval_model, ["nemotron-embed", "bert-embed"])
    with serve(*models, "--max-context", 400) as server:

        def embed(inputs):
            reply = server.post("/v1/embeddings", {"model": "nemotron-embed", "input": inputs})
            return [row["embedding"] for row in reply["data"]]

        together = embed(items)
        assert together == [embed([item])[0] for item in items]
        assert len(set(map(tuple, together))) == len(items)
        for model, images, reason in [
            ("nemotron-embed", [urls[0], "AAAA"], "input[1] has a fault in image 2"),
            ("nemotron-embed", urls, "up to image 4"),
            ("bert-embed", urls[:1], "Nemotron-3.5-Embed does"),
        ]:
            body = {"model": model, "input": ["a", {"images": images}], "truncate": True}
            assert reason in server.refusal("/v1/embeddings", body)["error"]["message"]
