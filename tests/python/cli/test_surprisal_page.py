"""The page of `kvfork surprisal --html`, in a browser."""

from pathlib import Path

import pytest
from browser import chromium, page  # noqa: F401
from playwright.sync_api import expect
from row_files import write_rows

MARKUP = '<script>alert(1)</script> <img src="//example.org/a" onerror=alert(2)> &amp; $rows <!--'
SPACED = "\n  The old\tferry   crossed\r\n\nthe river. "
BRIGHTNESS = """element => {
  const pen = document.createElement("canvas").getContext("2d");
  pen.fillStyle = getComputedStyle(element).backgroundColor;
  pen.fillRect(0, 0, 1, 1);
  return pen.getImageData(0, 0, 1, 1).data.slice(0, 3).reduce((a, b) => a + b);
}"""


@pytest.fixture
def show(on_gpt2, page):  # noqa: F811
    """Gives the page of these rows, and their records."""

    def show(*rows, name="rows.jsonl", status=0):
        outcome = on_gpt2(
            "surprisal", write_rows(*rows, name=name), "--html", "a.html", status=status
        )
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(address := Path("a.html").resolve().as_uri())
        assert requests == [address]
        return page, outcome.records

    return show


def assert_describes(view, record):
    tip = view.get_by_role("tooltip")
    expect(tip).to_be_visible()
    expect(tip.locator("strong")).to_have_text(record["word"])
    figures = [record[name] for name in ("surprisal", "corrected", "entropy")]
    expect(tip.locator("dd")).to_have_text(
        ["unknown" if bits is None else f"{bits:.2f} bits" for bits in figures]
    )
    box = tip.bounding_box()
    assert 0 <= box["x"] <= view.viewport_size["width"] - box["width"]


def test_markup_stays_text_and_whitespace_is_kept(show):
    view, _ = show(
        {"id": MARKUP, "text": MARKUP, "context": MARKUP},
        {"text": SPACED},
        {"text": "a", "window": "<b>"},
        name="<i>$style.jsonl",
        status=1,
    )
    assert view.locator(".passage").all_text_contents() == [f"{MARKUP} {MARKUP}", SPACED]
    assert view.locator("h2").all_text_contents() == [MARKUP, "line 2", "line 3"]
    assert "<b>" in view.locator(".error").text_content()
    assert view.title() == "Surprisal of <i>$style.jsonl"
    assert view.locator("body :is(script, img, b, i)").count() == 0

    words = view.locator(".passage").nth(1).locator(".word").all()
    first, _, _, crossed, after_gap, _ = (word.bounding_box() for word in words)
    assert first["x"] > after_gap["x"]
    assert first["y"] == crossed["y"] < after_gap["y"] - 2 * first["height"]


def test_the_numbers_show_on_hover_and_on_focus(show):
    view, records = show({"text": "The old ferry"}, {"text": "Owls hunt", "bos": False})
    view.set_viewport_size({"width": 320, "height": 800})
    view.locator(".word").nth(1).hover()
    assert_describes(view, records[1])
    view.mouse.move(0, 0)
    expect(view.get_by_role("tooltip")).to_be_hidden()

    view.keyboard.press("Tab")  # To the choice of measure.
    keys = {"Tab": 0, "ArrowRight": 1, "End": 2, "ArrowLeft": 1}
    for key, word in [*keys.items(), ("Tab", 3), ("Shift+Tab", 1)]:
        view.keyboard.press(key)
        assert_describes(view, records[word])
    view.keyboard.press("Escape")
    expect(view.get_by_role("tooltip")).to_be_hidden()


def test_more_bits_are_darker_as_the_legend_says(show):
    view, records = show({"text": "The old ferry crossed the river on Monday, xylophone"})
    legend = [
        (float(swatch.text_content().rstrip("+")), swatch.evaluate(BRIGHTNESS))
        for swatch in view.locator(".legend span").all()
    ]
    assert len({brightness for _, brightness in legend}) == 7
    for measure in "entropy", "surprisal":
        view.locator("label", has_text=measure).click()
        words = zip(records, view.locator(".word").all(), strict=True)
        shades = [(round(record[measure], 2), word.evaluate(BRIGHTNESS)) for record, word in words]
        by_bits = [brightness for _, brightness in sorted(legend + shades)]
        assert by_bits == sorted(by_bits, reverse=True)
