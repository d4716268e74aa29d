"""The chat page in Chromium, against a real server. Screenshots go to the build folder."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.server.harness import PATIENCE, say, wait_for
from tools.media.samples import data_url, picture, saved

expect.set_options(timeout=PATIENCE * 1000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def visit(browser):
    """Opens a server's page. The test fails if a script throws, or another host is asked."""
    faults, contexts = [], []

    def open_page(server, **options):
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("request", lambda asked: asked.url.startswith(server.url) or faults.append(asked))
        page.goto(server.url)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


@pytest.fixture(scope="module")
def photograph(build_folder):
    return lambda page, name: page.screenshot(path=build_folder / "screenshots" / f"{name}.png")


def button(page, name):
    return page.get_by_role("button", name=name)


def configure(page, **settings):
    button(page, "Settings").click()
    for name, value in settings.items():
        page.locator(f"[name={name}]").fill(str(value))
    button(page, "Done").click()


def send(page, text):
    page.get_by_role("textbox", name="Message").fill(text)
    page.keyboard.press("Enter")


def ask(page, text):
    replies = page.locator(".reply[aria-busy=false]")
    count = replies.count()
    send(page, text)
    expect(replies).to_have_count(count + 1)
    return replies.last


def add_fields(page, **fields):
    """Adds to each request what the settings do not offer."""

    def forward(route):
        route.continue_(post_data=json.dumps(route.request.post_data_json | fields))

    page.route("**/chat/completions", forward)


def answer_with(page, content, reasoning=""):
    """Stands in for the model, three characters to a chunk."""
    deltas = [{"reasoning_content": reasoning}]
    deltas += [{"content": content[at : at + 3]} for at in range(0, len(content), 3)]
    lines = [json.dumps({"choices": [{"delta": delta}]}) for delta in deltas] + ["[DONE]"]
    body = "".join(f"data: {line}\n\n" for line in lines)
    page.route("**/chat/completions", lambda route: route.fulfill(body=body))


def test_a_chat_shows_the_models_answer_and_its_figures(visit, real, photograph):
    page = visit(real, viewport={"width": 900, "height": 560})
    configure(page, temperature=0, max_tokens=24, system="You are a sailor. " * 16)
    question = "What is the capital of France?"
    reply = ask(page, question)
    expect(reply.locator(".answer")).to_contain_text("Paris")

    figures = ask(page, "And of Italy?").locator(".figures").inner_text()
    assert re.search(r"\d+ tokens at [\d.]+ tok/s · first token in \d+ ms", figures)
    assert int(re.search(r"(\d+) of \d+ prompt tokens cached", figures)[1]) >= 64
    photograph(page, "chat")

    page.reload()
    expect(page.locator("article")).to_have_count(4)
    expect(page.locator(".question").first).to_have_text(question)
    button(page, "New chat").click()
    expect(page.locator("article")).to_have_count(0)


def test_stop_and_retry_by_keyboard(visit, real):
    page = visit(real)
    add_fields(page, ignore_eos=True)
    send(page, "Count for ever.")
    expect(page.locator(".reply[aria-busy=true] .figures")).to_contain_text("tok/s")
    page.keyboard.press("Escape")
    expect(page.locator(".figures")).to_contain_text("stopped")
    expect(page.locator(".answer")).not_to_be_empty()
    wait_for(lambda: real.metric("active_requests") == 0)

    add_fields(page, ignore_eos=True, max_tokens=3)
    page.keyboard.press("Tab")
    expect(button(page, "Retry")).to_be_focused()
    with page.expect_request("**/chat/completions") as request:
        page.keyboard.press("Enter")
    assert request.value.post_data_json["messages"] == [
        {"role": "user", "content": "Count for ever."}
    ]
    expect(page.locator(".figures")).to_contain_text("reached the token limit")
    expect(page.locator("article")).to_have_count(2)


def test_a_refused_message_is_kept_and_the_reason_shown(visit, real):
    page = visit(real)
    send(page, "sail " * 3000)
    expect(page.get_by_role("alert")).to_contain_text("maximum context length is 2048")
    expect(page.locator("article")).to_have_count(1)
    expect(button(page, "Retry")).to_be_visible()


def test_the_page_asks_for_the_key_and_folds_reasoning(visit, serve, hybrid_model):
    with serve(hybrid_model, "--max-context", 512, env={"SLOOP_API_KEY": "secret"}) as server:
        page = visit(server)
        expect(page.get_by_label("API key")).to_be_focused()
        page.keyboard.type("secret\n")
        expect(page.get_by_role("option")).to_have_count(1)
        add_fields(page, thinking_token_budget=4, max_tokens=16, ignore_eos=True, temperature=0)
        reply = ask(page, "Hello")
        expect(reply.locator(".reasoning .markdown")).to_be_hidden()
        reply.get_by_text("Reasoning").press("Enter")
        expect(reply.locator(".reasoning")).to_have_attribute("open", "")


MARKDOWN = """## Rigging

A **sloop** has *one* mast, and `2 * 3` is not_emphasis_here. See [this](https://example.com/a_(b)).

3. Mainsail
   - luff
   - leech
4. Jib

> Reef early.

| Sail | Area in square metres | A rather long heading that needs room |
|---|--:|---|
| Main | 24 | `a \\| b` |

```python
def area(luff, foot):
    return luff * foot / 2  # <b>a triangle</b>, near enough for a line as long as this one
```"""


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_markdown_on_a_phone(visit, real, photograph, scheme):
    page = visit(real, viewport={"width": 360, "height": 780}, color_scheme=scheme)
    answer_with(page, MARKDOWN, reasoning="The user asks about sails.")
    answer = ask(page, "How is a sloop rigged?").locator(".answer")

    for selector, texts in {
        "h4": ["Rigging"],
        "strong": ["sloop"],
        "em": ["one"],
        "p code": ["2 * 3"],
        "a[href='https://example.com/a_(b)']": ["this"],
        "ol[start='3'] > li > p": ["Mainsail", "Jib"],
        "ol ul > li": ["luff", "leech"],
        "blockquote": ["Reef early."],
        "td": ["Main", "24", "a | b"],
    }.items():
        assert answer.locator(selector).all_text_contents() == texts
    assert answer.locator("pre").text_content() == MARKDOWN.split("```python\n")[1][:-4]

    for selector in ["html", "main"]:
        assert page.locator(selector).evaluate("node => node.scrollWidth") <= 360
    background = page.locator("body").evaluate("node => getComputedStyle(node).backgroundColor")
    assert (background == "rgb(255, 255, 255)") == (scheme == "light")
    photograph(page, f"phone-{scheme}")


def test_markup_in_a_reply_stays_text(visit, real):
    pieces = [
        "<script>alert(1)</script>",
        "<img src=x onerror=alert(1)>",
        "[click](javascript:alert(1))",
        "[click](data:text/html,x)",
    ]
    page = visit(real)
    unclosed = "*a [b `c " * 2000 + "\n\n" + "> " * 2000
    text = "\n\n".join([*pieces, "![picture](https://example.com/p.png)", unclosed])
    answer_with(page, text, reasoning=pieces[0])
    reply = ask(page, pieces[1])
    assert reply.locator(".answer > p").all_text_contents()[:4] == pieces
    assert page.locator("#messages :is(script, img)").count() == 0
    assert reply.locator("a").all_text_contents() == ["picture"]


def test_attached_images_go_with_the_next_message(visit, serve, media_model):
    files = [
        {"name": name, "mimeType": "image/png", "buffer": saved(picture(120, 132, seed))}
        for seed, name in enumerate(["<b>kept</b>.png", "removed.png"])
    ]
    with serve(media_model("qwen3_5"), "--max-context", 512) as server:
        page = visit(server)
        configure(page, max_tokens=4)
        with page.expect_file_chooser() as chooser:
            button(page, "Attach").click()
        chooser.value.set_files(files)
        button(page, "Remove removed.png").click()
        parts = [
            {"type": "image", "image": data_url(files[0]["buffer"])},
            {"type": "text", "text": "a"},
        ]
        tokens = len(server.tokenize(messages=[say("user", parts)]))
        expect(ask(page, "a").locator(".figures")).to_contain_text(f"{tokens} prompt tokens")
        expect(button(page, "Remove")).to_have_count(0)
        page.reload()
        expect(page.locator(".question img")).to_have_attribute("alt", files[0]["name"])
