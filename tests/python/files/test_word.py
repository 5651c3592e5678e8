import zipfile
from pathlib import Path

import pytest
import sample_files as samples
from sample_files import word_paragraph as paragraph
from sample_files import word_run as run
from sample_files import word_table as table

from kvfork import FileText, InputError, read_file

pytestmark = pytest.mark.filterwarnings("error")

CHANGE = 'w:id="1" w:author="A"'


def text_of(body, **parts):
    return read_file(samples.write_docx_parts("a.docx", body, **parts)).text


def styled(style, text):
    return f"<w:r><w:rPr>{style}</w:rPr><w:t>{text}</w:t></w:r>"


def test_paragraphs_are_parted_by_blank_lines_and_a_row_is_a_line():
    rows = [["Item", "Price"], ["Rent", "£900"], ["", "£5"]]
    path = samples.write_docx("a.docx", ["Zoë & *co* <b>", "", "Terms"], rows)
    text = "Zoë & *co* <b>\n\nTerms\n\nItem | Price\nRent | £900\n| £5"
    assert read_file(path) == FileText("a.docx", text)


def test_merged_and_nested_cells_stay_in_their_rows():
    a, b, c, d, e = map(paragraph, "abcde")
    rows = [
        ['<w:tcPr><w:vMerge w:val="restart"/></w:tcPr>' + a, b + c, table([[a, b], [c, d]])],
        ["<w:tcPr><w:vMerge/></w:tcPr><w:p/>", d, e],
        ['<w:tcPr><w:gridSpan w:val="2"/></w:tcPr>' + b, c],
    ]
    expected = "e\n\na | b; c | a, b; c, d\na | d | e\nb |  | c\n\nd"
    assert text_of(e + table(rows) + d) == expected


def test_clauses_have_the_numbers_that_word_shows():
    def level(index, kind, text, start=1):
        return (
            f'<w:lvl w:ilvl="{index}"><w:start w:val="{start}"/><w:numFmt w:val="{kind}"/>'
            f'<w:lvlText w:val="{text}"/></w:lvl>'
        )

    def clause(depth, text):
        number = f'<w:numPr><w:ilvl w:val="{depth}"/><w:numId w:val="1"/></w:numPr>'
        return f"<w:p><w:pPr>{number}</w:pPr>{run(text)}</w:p>"

    levels = [("decimal", "%1.", 3), ("decimal", "%1.%2"), ("lowerLetter", "(%3)")]
    levels.append(("lowerRoman", "%4.", 4))
    numbering = "".join(level(index, *each) for index, each in enumerate(levels))
    numbering = f'<w:abstractNum w:abstractNumId="0">{numbering}</w:abstractNum>'
    numbering += '<w:num w:numId="1"><w:abstractNumId w:val="0"/></w:num>'
    body = clause(0, "A") + clause(1, "B") + clause(2, "C") + clause(3, "D") + paragraph("E")
    body += clause(1, "F") + clause(0, "G") + clause(1, "H")
    expected = ["3. A", "3.1 B", "(a) C", "iv. D", "E", "3.2 F", "4. G", "4.1 H"]
    assert text_of(body, numbering=numbering).split("\n\n") == expected


def test_tracked_changes_count_as_accepted():
    gone = f"<w:del {CHANGE}><w:r><w:delText>£800</w:delText></w:r></w:del>"
    moved = f"<w:moveFrom {CHANGE}>{run(' net')}</w:moveFrom>"
    added = f"<w:ins {CHANGE}>{run('£900')}</w:ins><w:moveTo {CHANGE}>{run(' net')}</w:moveTo>"
    row = f"<w:tr><w:trPr><w:del {CHANGE}/></w:trPr><w:tc><w:p>{gone}</w:p></w:tc></w:tr>"
    body = f"<w:p>{run('Rent ')}{moved}{gone}{added}</w:p><w:tbl>{row}</w:tbl>"
    assert text_of(body) == "Rent £900 net"


@pytest.mark.parametrize(
    ("middle", "expected"),
    [
        (styled("<w:vanish/>", "secret"), "12"),
        (styled('<w:vanish w:val="0"/>', "x"), "1x2"),
        (styled("<w:strike/>", "x"), "1~~x~~2"),
        (styled('<w:vertAlign w:val="superscript"/>', "3"), "1³2"),
        ("<w:r><w:noBreakHyphen/></w:r>", "1-2"),
        ('<w:r><w:sym w:font="Wingdings" w:char="F0FE"/></w:r>', "1☒2"),
        ("<w:r><w:tab/></w:r>", "1 2"),
        ("<w:r><w:br/></w:r>", "1\n2"),
        (f"<w:sdt><w:sdtContent>{run('x')}</w:sdtContent></w:sdt>", "1x2"),
        (f'<w:fldSimple w:instr="REF fee">{run("x")}</w:fldSimple>', "1x2"),
        ('<w:r><w:commentReference w:id="0"/></w:r>', "12"),
    ],
)
def test_a_run_reads_as_it_is_shown(middle, expected):
    comment = f'<w:comment w:id="0" w:author="A">{paragraph("Too high")}</w:comment>'
    assert text_of(f"<w:p>{run('1')}{middle}{run('2')}</w:p>", comments=comment) == expected


def test_headers_footers_notes_and_text_boxes_are_each_read_once():
    box = f"<w:txbxContent>{paragraph('Boxed')}</w:txbxContent>"
    box = (
        f'<w:r><mc:AlternateContent><mc:Choice Requires="wps"><w:drawing><wps:txbx>{box}</wps:txbx>'
        f"</w:drawing></mc:Choice><mc:Fallback><w:pict><v:textbox>{box}</v:textbox></w:pict>"
        "</mc:Fallback></mc:AlternateContent></w:r>"
    )
    notes = '<w:r><w:footnoteReference w:id="7"/><w:endnoteReference w:id="7"/></w:r>'
    text = text_of(
        f"<w:p>{run('Rent')}{notes}</w:p><w:p>{box}</w:p><w:sectPr/>",
        header=paragraph("Head"),
        footer=paragraph("Foot"),
        footnotes=f'<w:footnote w:id="7">{paragraph("Net")}</w:footnote>',
        endnotes=f'<w:endnote w:id="7">{paragraph("Due")}</w:endnote>',
    )
    assert text.split("\n\n") == ["Head", "Rent[1][2]", "Boxed", "Foot", "[1] Net", "[2] Due"]


@pytest.mark.parametrize("parts", [{"body": "<w:p>"}, {"body": paragraph("A"), "footnotes": "<"}])
def test_a_broken_part_is_not_passed_over(parts):
    with pytest.raises(InputError, match="a.docx is damaged"):
        text_of(**parts)


def test_a_file_that_was_cut_short_is_refused():
    data = samples.write_docx("a.docx", ["Rent"]).read_bytes()
    with pytest.raises(InputError, match="a.docx is damaged"):
        read_file(data[:-30], name="a.docx")


def test_a_file_that_unpacks_past_the_limit_is_refused_unopened():
    with zipfile.ZipFile(samples.write_docx("a.docx", ["Rent"]), "a") as archive:
        archive.writestr("word/styles.xml", "")
        archive.getinfo("word/styles.xml").file_size = 100_000_000
    with pytest.raises(InputError, match=r"a.docx, unpacked, has 100,00\d,\d+ .*100,000,000"):
        read_file(Path("a.docx"))


def test_rows_and_cells_in_content_controls_are_read():
    def control(xml):
        return f"<w:sdt><w:sdtPr/><w:sdtContent>{xml}</w:sdtContent></w:sdt>"

    a, b, c, d = (f"<w:tc>{paragraph(text)}</w:tc>" for text in "abcd")
    rows = f"<w:tr>{a}{control(control(b))}</w:tr>" + control(control(f"<w:tr>{c}{d}</w:tr>"))
    rows += f"<w:customXml><w:tr>{d}{a}</w:tr></w:customXml>"
    assert text_of(f"<w:tbl>{rows}</w:tbl>") == "a | b\nc | d\nd | a"


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        ("checkBox", '<w:default w:val="0"/><w:checked/>', "☒"),
        ("checkBox", '<w:default w:val="1"/>', "☒"),
        ("checkBox", '<w:default w:val="1"/><w:checked w:val="0"/>', "☐"),
        ("ddList", '<w:result w:val="1"/><w:listEntry w:val="A"/><w:listEntry w:val="B"/>', "B"),
        ("ddList", '<w:listEntry w:val="A"/><w:listEntry w:val="B"/>', "A"),
    ],
)
def test_an_older_form_field_gives_its_choice(kind, settings, expected):
    field = (
        f'<w:r><w:fldChar w:fldCharType="begin"><w:ffData><w:{kind}>{settings}</w:{kind}>'
        "</w:ffData></w:fldChar></w:r><w:r><w:instrText>FORMCHECKBOX</w:instrText></w:r>"
        '<w:r><w:fldChar w:fldCharType="end"/></w:r>'
    )
    assert text_of(f"<w:p>{run('1')}{field}{run('2')}</w:p>") == f"1{expected}2"


def test_a_symbol_is_never_dropped():
    line = '<w:p><w:r><w:sym w:font="{}" w:char="F06D"/><w:t>g</w:t></w:r></w:p>'
    assert text_of(line.format("Symbol")) == "μg"
    with pytest.warns(UserWarning, match="a.docx has a symbol that is not known"):
        assert text_of(line.format("Webdings")) == "\ufffdg"
