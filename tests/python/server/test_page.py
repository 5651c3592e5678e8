"""The page, in a real browser."""

import re

import pytest
import tiny_models
from browser import chromium, page  # noqa: F401
from playwright.sync_api import expect
from serving import serving
from support import DOC, QUESTION

from kvfork.server.access import Access

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"


@pytest.fixture
def tab(page):  # noqa: F811
    return page


def read(tab, text):
    tab.get_by_label("Text", exact=True).fill(text)
    tab.keyboard.press("Control+Enter")
    expect(tab.get_by_role("status")).to_contain_text(re.compile(r"^Read \d"))


def test_a_text_is_read_asked_reopened_and_deleted_by_keyboard(tab, gpt2_folder, gpt2):
    with serving(gpt2_folder) as server:
        tab.goto(server.url)
        expect(tab.get_by_label("Text", exact=True)).to_be_focused()
        read(tab, DOC)
        document = gpt2.read(DOC)
        expect(tab.get_by_role("status")).to_contain_text(f"Read {len(document.prefix)} tokens")

        tab.keyboard.type(QUESTION)
        tab.keyboard.press("Shift+Enter")
        tab.keyboard.type("Why?")
        tab.keyboard.press("Enter")
        expect(tab.locator("#answers h3")).to_have_text([QUESTION, "Why?"])
        answers = document.ask([QUESTION, "Why?"], max_new_tokens=512)
        for item, answer in zip(tab.locator("#answers li").all(), answers, strict=True):
            expect(item).to_contain_text(f"of {answer.prompt_tokens} tokens reused")
            assert item.locator(".reply").text_content() == answer.text.lstrip() != ""
            assert int(item.locator(".figures").text_content().split()[0]) >= len(document.prefix)

        tab.reload()
        expect(tab.get_by_label("Text", exact=True)).to_be_focused()
        tab.get_by_label("Open a document").press("ArrowDown")
        expect(tab.locator("#sheet")).to_have_text(DOC)
        tab.get_by_role("button", name="Delete").press("Enter")
        expect(tab.get_by_label("Text", exact=True)).to_have_value(DOC)
        assert server.get("/v1/documents")["data"] == []


def test_markup_stays_text(tab, gpt2, tmp_path):
    start = len(gpt2.read(MARKUP).tokenize(MARKUP)) - 1
    script = [0] * start + gpt2.tokenize(MARKUP) + gpt2.info().end_token_ids
    with serving(tiny_models.write_gpt2(tmp_path, script=script)) as server:
        tab.goto(server.url)
        read(tab, MARKUP)
        tab.keyboard.insert_text(MARKUP)
        tab.keyboard.press("Enter")
        expect(tab.locator(".figures")).to_contain_text("reused")
        for selector in ["#sheet", "#answers h3", ".reply", "option:checked"]:
            expect(tab.locator(selector)).to_have_text(MARKUP)
        assert tab.locator("main img, main b").count() == 0


def test_files_are_taken_as_people_save_them(tab, server):
    tab.goto(server.url)
    editor, text = tab.get_by_label("Text", exact=True), "Zoë’s café\nopens."

    def drop(name, content):
        make = """([name, bytes]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(bytes)], name));
            return transfer;
        }"""
        transfer = tab.evaluate_handle(make, [name, list(content)])
        editor.dispatch_event("drop", {"dataTransfer": transfer})

    expect(editor).to_be_visible()
    for encoding in ["utf-8", "utf-8-sig", "utf-16", "cp1252"]:
        drop(f"{encoding}.txt", text.replace("\n", "\r\n").encode(encoding))
        expect(tab.locator("#file-note")).to_contain_text(f"{encoding}.txt")
        expect(editor).to_have_value(text)
    expect(tab.locator("#file-note")).to_contain_text("Windows-1252")

    drop("lease.pdf", b"%PDF-1.7")
    expect(tab.get_by_role("alert")).to_contain_text("lease.pdf is not plain text")
    file = {"name": "owls.txt", "mimeType": "text/plain", "buffer": b"Owls hunt by night."}
    tab.locator("#file").set_input_files(file)
    expect(editor).to_have_value("Owls hunt by night.")
    tab.keyboard.press("Enter")
    expect(tab.locator("option:checked")).to_have_text("owls.txt")


def test_a_text_that_is_too_long_is_explained_and_kept(tab, server):
    tab.goto(server.url)
    tab.get_by_label("Text", exact=True).fill(DOC * 8)
    tab.get_by_role("button", name="Read").click()
    expect(tab.get_by_role("alert")).to_contain_text(re.compile(r"\d+ tokens.*4096"))
    expect(tab.get_by_label("Text", exact=True)).to_have_value(DOC * 8)


def test_reading_is_seen_to_advance_and_escape_stops_it(tab, long_folder):
    with serving(long_folder) as server:
        tab.goto(server.url)
        tab.get_by_label("Text", exact=True).fill("zqxj " * 30_000)
        tab.keyboard.press("Control+Enter")
        expect(tab.get_by_role("status")).to_contain_text(re.compile(r"[1-9][\d,]* of 150,"))
        assert tab.evaluate("[...CSS.highlights.get('read')][0].toString()").startswith("zqxj")
        tab.keyboard.press("Escape")
        expect(tab.get_by_label("Text", exact=True)).to_be_focused()
        server.wait_until_idle()
        assert server.get("/v1/documents")["data"] == []


def test_a_question_need_not_wait_for_the_last_and_escape_stops_both(tab, long_folder):
    with serving(long_folder) as server:
        tab.goto(server.url)
        read(tab, DOC)
        for question in ["zqxj " * 30_000, "Why?"]:
            tab.keyboard.insert_text(question)
            tab.keyboard.press("Enter")
        expect(tab.locator(".reply").last).not_to_be_empty()
        expect(tab.get_by_role("button", name="Stop")).to_be_visible()
        tab.keyboard.press("Escape")
        expect(tab.locator(".figures").first).to_have_text("Stopped.")
        server.wait_until_idle()
        assert server.model.stats().computed_tokens < 150_000


def test_it_asks_for_a_key(tab, llama_folder):
    with serving(llama_folder, access=Access(["sesame"])) as server:
        tab.goto(server.url)
        tab.get_by_label("API key").fill("barley")
        tab.keyboard.press("Enter")
        expect(tab.get_by_role("alert")).to_contain_text("does not know that key")
        tab.get_by_label("API key").fill("sesame")
        tab.keyboard.press("Enter")
        read(tab, DOC)
