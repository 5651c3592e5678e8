"""The page, in a real browser."""

import csv
import io
import re

import pytest
import tiny_models
from browser import chromium, page  # noqa: F401
from playwright.sync_api import expect
from sample_files import SCAN, write_docx, write_eml, write_pdf
from serving import Client, serving
from support import DOC, QUESTION

from kvfork.server.access import Access
from kvfork.server.limits import Limits

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
# A random model's sources come from the question's words, so each shares its rare ones with one.
HEATING = "The landlord pays for geothermal heating."
ASK_HEATING = "Who pays for geothermal heating?"
PARROTS = "No parrots may live on the balcony."
ASK_PARROTS = "Are parrots allowed on the balcony?"


@pytest.fixture
def tab(page):  # noqa: F811
    return page


@pytest.fixture
def brief(tab):
    """The bodies of the page's questions. They get short answers, as a random model never ends."""
    bodies = []

    def shorten(route):
        bodies.append(route.request.post_data_json)
        route.continue_(post_data=bodies[-1] | {"max_new_tokens": 6, "min_new_tokens": 6})

    tab.context.route("**/ask", shorten)
    return bodies


@pytest.fixture(scope="module")
def own_server(llama_folder):
    with serving(llama_folder) as server:
        yield server


@pytest.fixture
def empty(own_server):
    """A server with no documents."""
    for document in own_server.get("/v1/documents")["data"]:
        own_server.http.delete(f"/v1/documents/{document['id']}").raise_for_status()
    return own_server


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def paste(tab, text, name=""):
    button(tab, "Paste text").click()
    tab.get_by_label("Name").fill(name)
    tab.get_by_label("Text", exact=True).fill(text)
    tab.keyboard.press("Control+Enter")


def read(tab, text, name=""):
    paste(tab, text, name)
    expect(tab.locator("#sheet")).to_have_text(text)
    expect(tab.get_by_label("Question", exact=True)).to_be_focused()


def choose(tab, name):
    tab.get_by_role("radio", name=name).check()


def ask(tab, question):
    """The answer's element, once it has ended."""
    tab.get_by_label("Question", exact=True).fill(question)
    tab.keyboard.press("Enter")
    item = tab.locator("#answers li").filter(has=tab.get_by_role("heading", name=question))
    expect(item).to_have_attribute("aria-busy", "false")
    return item


def expect_questions(tab, *questions):
    expect(tab.locator("#main")).to_be_visible()
    expect(tab.locator(".question")).to_have_text(list(questions))


def expect_marked(tab, item, sentence):
    """The answer's source has the sentence, and is marked in the text, in view."""
    expect(item.locator(".quote")).to_contain_text(sentence)
    expect(tab.locator("mark", has_text=sentence)).to_be_in_viewport()
    marked = "".join(tab.locator("mark").all_text_contents())
    assert marked == item.locator(".quote").text_content()


def stored(tab):
    return tab.evaluate("JSON.stringify(localStorage)")


def saved_table(tab):
    with tab.expect_download() as download:
        button(tab, "Save as a table").click()
    assert download.value.suggested_filename == "answers.csv"
    content = download.value.path().read_bytes()
    assert content.startswith(b"\xef\xbb\xbf")  # Excel needs it to read UTF-8.
    return list(csv.reader(io.StringIO(content.decode("utf-8-sig"), newline="")))


def test_a_text_is_read_asked_reopened_and_deleted_by_keyboard(tab, gpt2_folder, gpt2):
    with serving(gpt2_folder) as server:
        tab.goto(server.url)
        expect(button(tab, "Add files")).to_be_focused()
        tab.keyboard.press("Tab")
        tab.keyboard.press("Enter")
        tab.keyboard.insert_text(DOC)
        tab.keyboard.press("Control+Enter")
        document = gpt2.read(DOC)
        expect(tab.locator("#size")).to_have_text(f"{len(document.prefix)} tokens")
        expect(tab.get_by_label("Question", exact=True)).to_be_focused()

        tab.keyboard.type(QUESTION)
        tab.keyboard.press("Shift+Enter")
        tab.keyboard.type("Why?")
        tab.keyboard.press("Enter")
        expect_questions(tab, QUESTION, "Why?")
        answers = document.ask([QUESTION, "Why?"], max_new_tokens=512)
        for item, answer in zip(tab.locator("#answers li").all(), answers, strict=True):
            expect(item).to_contain_text(f"of {answer.prompt_tokens} tokens reused")
            assert item.locator(".reply").text_content() == answer.text.strip() != ""
            assert int(item.locator(".figures").text_content().split()[0]) >= len(document.prefix)

        tab.reload()
        expect_questions(tab, QUESTION, "Why?")
        expect(tab.locator("#sheet")).to_have_text(DOC)
        tab.get_by_role("radio", checked=True).press("ArrowUp")
        expect(tab.locator("#sheet")).to_be_hidden()
        tab.keyboard.press("ArrowDown")
        expect(tab.locator("#sheet")).to_have_text(DOC)
        tab.keyboard.press("Enter")
        expect(tab.get_by_label("Question", exact=True)).to_be_focused()

        button(tab, "Delete").press("Enter")
        tab.keyboard.press("Enter")  # It starts on "Keep it".
        assert len(server.get("/v1/documents")["data"]) == 1
        for key in ["Enter", "Tab", "Enter"]:
            tab.keyboard.press(key)
        expect(button(tab, "Add files")).to_be_focused()
        assert server.get("/v1/documents")["data"] == []
        expect_questions(tab)
        assert stored(tab) == "{}"


def test_markup_stays_text(tab, gpt2, tmp_path):
    start = len(gpt2.read(MARKUP).tokenize(MARKUP)) - 1
    script = [0] * start + gpt2.tokenize(MARKUP) + gpt2.info().end_token_ids
    with serving(tiny_models.write_gpt2(tmp_path, script=script)) as server:
        tab.goto(server.url)
        read(tab, MARKUP, name=MARKUP)
        button(ask(tab, MARKUP), "Follow up").click()
        button(tab, "Delete").click()
        places = "#sheet, #title, #doomed, #followed, .question, .reply, .quote, .place, mark"
        expect(tab.locator(f"{places}, :checked + .name")).to_have_text([MARKUP] * 10)
        assert tab.locator("main img, dialog img, b").count() == 0


def test_files_are_added_together_and_a_bad_one_stops_no_other(tab, empty, brief, tmp_path):
    (tmp_path / "photo.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(100))
    (tmp_path / "notice.html").write_text("<!-- draft --><p>Owls <b>hunt</b> at night.</p>")
    (tmp_path / 'Zoë’s "notes".md').write_text("# Notes\n\nThe boat is green.", "utf-16")
    write_pdf(tmp_path / "lease.pdf", ["The lease starts in May.", SCAN, HEATING])
    write_docx(tmp_path / "rules.docx", [PARROTS])
    write_eml(tmp_path / "letter.eml", "The ferry crosses on Friday.")
    files = sorted(tmp_path.iterdir())
    tab.goto(empty.url)
    with tab.expect_file_chooser() as chooser:
        button(tab, "Add files").click()
    chooser.value.set_files(files)

    expect(tab.locator("#status")).to_have_text("Added 5 documents. Not added: 1.")
    good = ["lease.pdf", "letter.eml", "notice.html", "rules.docx", 'Zoë’s "notes".md']
    expect(tab.locator("#scopes .name")).to_have_text(["All documents", *good])

    def reply_to(name):
        file = {"file": (name, (tmp_path / name).read_bytes())}
        return empty.http.post("/v1/documents", files=file).json()

    refusal = reply_to("photo.png")["error"]["message"].removeprefix("file: ")
    said = [*reply_to("lease.pdf")["warnings"], refusal]
    expect(tab.locator("#uploads .name")).to_have_text(["lease.pdf", "photo.png"])
    expect(tab.locator("#uploads .note")).to_have_text(said)

    heating, parrots = ask(tab, ASK_HEATING), ask(tab, ASK_PARROTS)
    expect(parrots.locator("figcaption")).to_have_text("rules.docx")
    expect_marked(tab, parrots, PARROTS)
    button(heating, "lease.pdf, page 3").click()
    expect_marked(tab, heating, HEATING)
    expect(tab.locator("[data-page='3'] mark")).to_have_text(HEATING)


def test_refusals_of_dropped_files_and_of_a_pasted_text_are_explained(tab, llama_folder, tmp_path):
    (tmp_path / "folder").mkdir()
    (tmp_path / "large.txt").write_text("owl " * 500_000)
    (tmp_path / "old.txt").write_text("The café opens.", "utf-8-sig")
    with serving(llama_folder, limits=Limits(upload_bytes=10_000, documents=1)) as server:
        tab.goto(server.url)
        expect(button(tab, "Add files")).to_be_visible()
        files = sorted(map(str, tmp_path.iterdir()))
        drag = {"x": 600, "y": 300, "data": {"items": [], "files": files, "dragOperationsMask": 1}}
        devtools = tab.context.new_cdp_session(tab)
        for step in ["dragEnter", "dragOver", "drop"]:
            devtools.send("Input.dispatchDragEvent", drag | {"type": step})
        expect(tab.locator("#sheet")).to_have_text("The café opens.")
        expect(tab.locator("#uploads .note")).to_contain_text(["is a folder", "--max-upload"])

        paste(tab, DOC)
        expect(tab.locator("#uploads")).to_contain_text("the limit is 1")
        button(tab, "Paste text").click()
        expect(tab.get_by_label("Text", exact=True)).to_have_value(DOC)


def test_a_follow_up_has_its_history_and_a_new_question_has_none(tab, empty, brief):
    empty.read(f"{HEATING}\n\n{PARROTS}")
    tab.goto(empty.url)
    choose(tab, "The landlord")
    first = ask(tab, ASK_HEATING)
    ask(tab, ASK_PARROTS)
    button(first, "Follow up").click()
    why = ask(tab, "Why?")
    tab.reload()
    button(why, "Follow up").click()
    ask(tab, "Since when?")
    button(why, "Follow up").click()
    tab.keyboard.press("Escape")
    ask(tab, QUESTION)

    expect_questions(tab, ASK_HEATING, "Why?", "Since when?", ASK_PARROTS, QUESTION)
    replies = tab.locator(".reply").all_text_contents()
    turns = [[ASK_HEATING, replies[0]], ["Why?", replies[1]]]
    sent = [[[q, a.strip()] for q, a in body["history"] or []] for body in brief]
    assert sent == [[], [], turns[:1], turns, []]
    button(why, "Remove").click()
    tab.reload()
    expect_questions(tab, ASK_HEATING, ASK_PARROTS, QUESTION)


def test_a_source_is_found_in_a_megabyte_with_emoji_on_a_phone(tab, empty, brief):
    filler = "🙂 We drank some tea in the garden while it snowed.\n\n" * 10_000
    text = f"{filler}🦜 {PARROTS}\n\n{filler}{'🙂' * 5000}"
    empty.read(text, name="a-name-with-no-space-" * 5)
    tab.set_viewport_size({"width": 360, "height": 700})
    tab.goto(empty.url)
    item = ask(tab, ASK_PARROTS)
    item.locator("figcaption button").click()
    expect_marked(tab, item, PARROTS)
    blocks = tab.locator("#sheet div").all_text_contents()
    assert "".join(blocks) == text
    assert max(map(len, blocks)) <= 4000
    assert tab.evaluate("document.documentElement.scrollWidth") == 360


def test_answers_go_with_a_document_that_is_replaced_or_deleted_elsewhere(tab, empty, brief):
    lease, rules = empty.read(HEATING, name="lease"), empty.read(PARROTS, name="rules")
    empty.read("The ferry crosses on Friday.", name="ferry")
    tab.goto(empty.url)
    heating = ask(tab, ASK_HEATING)
    ask(tab, ASK_PARROTS)
    ask(tab, "When does the ferry cross?")
    unsourced = {"questions": "Any parrots?", "sources": 0, "max_new_tokens": 6, "stream": True}
    tab.route("**/ask", lambda route: route.continue_(post_data=unsourced))
    expect(ask(tab, "Any parrots?").get_by_text("No source was found")).to_be_visible()
    heating.locator("figcaption button").click()
    expect_marked(tab, heating, HEATING)
    assert HEATING in stored(tab)

    body = {"text": HEATING.replace("landlord", "occupant"), "name": "lease"}
    assert empty.http.put(lease, json=body).status_code == 200
    tab.evaluate("dispatchEvent(new Event('focus'))")
    expect(tab.locator("#notice")).to_have_text("Removed 1 answer, as lease was replaced.")
    expect(tab.locator("#sheet")).to_have_text(body["text"])
    assert "landlord" not in tab.content()

    assert empty.http.delete(rules).status_code == 200
    tab.reload()
    expect_questions(tab, "When does the ferry cross?")
    assert not re.search("geothermal|parrots", stored(tab))


def test_tabs_share_their_answers(tab, empty, brief):
    empty.read(HEATING)
    other = tab.context.new_page()
    for each in [tab, other]:
        each.goto(empty.url)
        expect_questions(each)
    ask(tab, ASK_HEATING)
    expect_questions(other, ASK_HEATING)
    button(other, "Remove").click()
    expect_questions(tab)


def test_the_table_holds_text_and_no_formula(tab, empty, brief, tmp_path):
    formula = f'=HYPERLINK("x"), café: {HEATING}'
    tab.goto(empty.url)
    tab.locator("#file").set_input_files(write_pdf(tmp_path / "@lease.pdf", [PARROTS, formula]))
    expect(tab.locator("#title")).to_have_text("@lease.pdf")
    choose(tab, "All documents")
    question = f"+ café hyperlink {ASK_HEATING}"
    reply = ask(tab, question).locator(".reply").text_content()
    expect(ask(tab, "Zqxj?").locator(".figures")).to_have_text(re.compile("^No passage"))
    header, row = saved_table(tab)
    assert header == ["question", "answer", "document", "page", "source"]
    assert row == [f"'{question}", f"{reply} [cut short]", "'@lease.pdf", "2", f"'{formula}"]


_FILL = """for (let size = 2 ** 22; size >= 1; size /= 2) {
    try { localStorage.setItem(size, "x".repeat(size)); } catch {}
}"""
# As Chromium does for a site that may keep no data.
_TURN_OFF = """for (const name of ["localStorage", "sessionStorage"]) {
    Object.defineProperty(window, name, { get() { throw new DOMException("", "SecurityError"); } });
}"""


@pytest.mark.parametrize("said", ["is full", "is turned off"])
def test_a_storage_that_refuses_is_said(tab, empty, brief, said):
    empty.read(HEATING)
    tab.add_init_script(_FILL if said == "is full" else _TURN_OFF)
    tab.goto(empty.url)
    expect(ask(tab, ASK_HEATING).get_by_text("lost when the page closes")).to_be_visible()
    expect(tab.locator("#storage-problem")).to_contain_text(said)
    assert saved_table(tab)[1][0] == ASK_HEATING


def test_reading_is_seen_to_advance_and_escape_stops_it(tab, long_folder):
    with serving(long_folder) as server:
        tab.goto(server.url)
        paste(tab, "zqxj " * 30_000)
        expect(tab.locator("#uploads")).to_contain_text(re.compile(r"[1-9][\d,]* of 150,"))
        assert tab.locator("progress").evaluate("bar => bar.value") > 0
        tab.keyboard.press("Escape")
        expect(tab.locator("#uploads .note")).to_have_text("Cancelled.")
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
        expect(button(tab, "Stop")).to_be_visible()
        tab.keyboard.press("Escape")
        expect(tab.locator(".figures").first).to_have_text("Stopped.")
        server.wait_until_idle()
        assert server.model.stats().computed_tokens < 150_000


def test_it_asks_for_a_key_and_each_key_has_its_own_answers(tab, llama_folder, brief):
    def sign_in(key):
        tab.get_by_label("API key").fill(key)
        tab.keyboard.press("Enter")

    with serving(llama_folder, access=Access(["sesame", "millet"])) as server:
        other = Client(server.url, "millet")
        other.read(HEATING)  # Its id is the same for both.
        other.close()
        tab.goto(server.url)
        sign_in("barley")
        expect(tab.locator("#problem")).to_contain_text("does not know that key")
        sign_in("sesame")
        read(tab, HEATING)
        ask(tab, ASK_HEATING)
        assert ASK_HEATING in stored(tab)
        assert "sesame" not in stored(tab)
        for key, questions in [("millet", []), ("sesame", [ASK_HEATING])]:
            button(tab, "Sign out").click()
            sign_in(key)
            expect_questions(tab, *questions)
