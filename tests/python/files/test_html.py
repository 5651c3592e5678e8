import pytest

from kvfork import InputError, read_file

pytestmark = pytest.mark.filterwarnings("error")


def text_of(page, **options):
    data = page if isinstance(page, bytes) else page.encode()
    return read_file(data, name="a.html", **options).text


@pytest.mark.parametrize(
    "unseen",
    [
        "<!-- £1 -->",
        "<!--[if mso]><p>£1</p><![endif]-->",
        "<script>fee = '<p>£1</p>'</script>",
        "<style>p::after { content: '£1' }</style>",
        "<template><p>£1</p></template>",
        "<span hidden>£1</span>",
        "<span style='color: red; DISPLAY : none !important'><b>£1</b></span>",
        "<span style='visibility:hidden'>£1</span>",
        "<style>@bad {{{}}} p .old, #x { display: none }</style><span class='a old'>£1</span>",
        "<noscript>£1</noscript>",
        "<del>£1</del>",
        "<input type=hidden value=£1>",
        "<iframe>£1</iframe>",
    ],
)
def test_what_a_browser_does_not_show_is_left_out(unseen):
    assert text_of(f"<title>Tab</title><p>The fee is {unseen}£9.") == "The fee is £9."


def test_what_a_later_rule_shows_again_is_kept():
    rules = "<style>body, .tab { display: none } .tab.open { display: block }</style>"
    assert text_of(f"{rules}<p class=tab>Shut<p class='tab open'>Open") == "Open"


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<h1>A</h1>b <div>c\n  <i>d</i>e<p>f</div>g", "A\n\nb\n\nc de\n\nf\n\ng"),
        ("a<br> b <br><br><br>c", "a\nb\n\nc"),
        ("<p>&pound;9&nbsp;&amp; &lt;b&gt; &#xD800;<p>&nbsp;", "£9 & <b> \ufffd"),
        ("<pre>a\n  <b>b</b><br>c<i hidden>x</i></pre>", "a\n  b\nc"),
        ("10<sup>3</sup> <s>£8</s>", "10³ ~~£8~~"),
        ("<ul>a<li>b<li hidden>x<li><p>c<p>d</ul>", "a\n\n- b\n\n- c\n\nd"),
        ("<ol start=3><li>a<ol type=I><li value=9>b</ol><li>c</ol>", "3. a\n\nIX. b\n\n4. c"),
        ("<ol type=a start=26><li>a<li>b</ol>", "z. a\n\naa. b"),
        ("<font>" * 900 + "a", "a"),
    ],
    ids=range(9),
)
def test_text_is_laid_out_in_paragraphs(page, text):
    assert text_of(page) == text


def test_a_row_is_a_line_that_can_be_understood_alone():
    page = (
        "<table><caption>Fees</caption><thead><tr><th>Item<th>Price<th>Due<tbody>"
        "<tr><td rowspan=2>Rent<td><p>£900<p>net<td><table><tr><td>a<td>b<tr><td>c</table>"
        "<tr><td>£950<td>June<tr hidden><td>x<tr><td colspan=2>Total<td>£1,850</table>"
    )
    rows = "Item | Price | Due\nRent | £900; net | a, b; c\nRent | £950 | June\nTotal |  | £1,850"
    assert text_of(page) == f"Fees\n\n{rows}"


def test_a_table_that_only_lays_out_the_page_keeps_its_paragraphs():
    long = "Owls hunt. " * 99 + "End."
    page = f"<table><tr><td><td><p>A<table><tr><td>b<td>c</table><tr><td>Menu<td><p>{long}<p>D"
    assert text_of(page).split("\n\n") == ["A", "b | c", "Menu", long, "D"]


@pytest.mark.parametrize(
    ("head", "encoding", "text"),
    [
        ("<meta charset=windows-1251>", "cp1251", "Привет"),
        ("<META http-equiv=Content-Type content='text/html; charset=Shift_JIS'>", "sjis", "渡し船"),
        ("<meta charset='iso-8859-1'>", "cp1252", "“€4”"),
        ("<!-- <meta charset=koi8-r> --><meta charset=iso-8859-16>", "iso-8859-16", "ș"),
        ("<meta charset=utf-16>", "utf-8", "Even."),
        ("<meta charset=utf-16>", "utf-8", "Odd."),
        ("<meta charset=koi8-r>", "utf-16", "Zoë"),
        ("<meta charset=iso-8859-1>", "utf-8", "Zoë"),
        ("<meta charset=klingon>", "utf-8", "Zoë"),
    ],
)
def test_the_declared_charset_holds_unless_the_bytes_show_otherwise(head, encoding, text):
    assert text_of(f"{head}<p>{text}".encode(encoding)) == text


def test_a_page_that_does_not_fit_its_charset_needs_one_named():
    page = "<meta charset=utf-8><p>Привет".encode("cp1251")
    with pytest.raises(InputError, match="a.html, line 1.*encoding="):
        text_of(page)
    assert text_of(page, encoding="cp1251") == "Привет"


def test_a_page_that_is_too_deep_is_refused():
    with pytest.raises(InputError, match="a.html is nested too deeply"):
        text_of("<span>" * 6000 + "a")


@pytest.mark.parametrize(
    ("page", "text"),
    [
        ("<select><option>a<option selected>b</select><select><option>c<option>d</select>", "b c"),
        ("<input type=checkbox checked>a<input type=RADIO>b", "☒ a ☐ b"),
        ("<input value=a><input type=password value=x><textarea>b</textarea>", "a b"),
        ("<style>.a{text-decoration:line-through}</style><div class=a><p>b</div>c", "~~b~~\n\nc"),
        ("<style>p{display:none}@media(width>1px){i{}p{display:block}}</style><p>a", "a"),
        ("<style>p{display:none}</style><style media=print>p{display:block}</style><p>a", "a"),
        ("<style media=print>p{display:none}</style><p>a", "a"),
        ("<style>p{display:none}@media print{p{display: none}}</style>a<p>x", "a"),
        ("<div style='visibility:hidden'><p style='visibility:visible'>a", "a"),
        ("<ol reversed><li>a<li>b</ol>", "2. a\n\n1. b"),
        ("<ol style='list-style:inside lower-alpha'><li>a<li type=I>b</ol>", "a. a\n\nII. b"),
        ("<style>li{list-style-type:lower-greek}</style><ol><li>a</ol>", "- a"),
    ],
)
def test_forms_and_styles_are_read_as_they_are_shown(page, text):
    assert text_of(page) == text


def test_xhtml_is_read_as_xml():
    page = (
        '<?xml version="1.0" encoding="ISO-8859-2"?><html><head><title/></head><body>'
        '<script src="a/b.js" /><p>Łódź<br/><![CDATA[a < b]]></p></body></html>'
    )
    assert read_file(page.encode("iso-8859-2"), name="a.xhtml").text == "Łódź\na < b"


def test_a_page_is_known_after_its_comments():
    page = b"<!-- saved -->\n" * 400 + b"<html><!-- 5 --><p>Rent."
    assert read_file(page, name="page.php").text == "Rent."
