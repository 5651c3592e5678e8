"""Writes small PDFs, Word documents and emails."""

import textwrap
import zipfile
from email.message import EmailMessage
from pathlib import Path
from xml.sax.saxutils import escape

SCAN = None
"""In place of a page's text: a picture that fills the page."""

_PICTURE = b"q 595 0 0 842 0 0 cm BI /W 2 /H 2 /CS /G /BPC 8 ID \x10\xf0\xf0\x10 EI Q "
_SCHEMAS = "http://schemas.openxmlformats.org"
_RELATIONS = f"{_SCHEMAS}/officeDocument/2006/relationships"
NAMESPACES = (
    f'xmlns:w="{_SCHEMAS}/wordprocessingml/2006/main" xmlns:r="{_RELATIONS}" '
    f'xmlns:mc="{_SCHEMAS}/markup-compatibility/2006" xmlns:v="urn:schemas-microsoft-com:vml" '
    'xmlns:wps="http://schemas.microsoft.com/office/word/2010/wordprocessingShape"'
)


def write_pdf(path, pages):
    """Each page is a text in Windows-1252's letters, SCAN, or the bytes of a content stream."""
    return _write(path, pdf_bytes(pages))


def page_content(text):
    """Long lines are wrapped."""
    lines = [part for line in text.split("\n") for part in textwrap.wrap(line, 85) or [""]]
    shown = "".join(f"<{line.encode('cp1252').hex()}> Tj T* " for line in lines)
    return f"BT /F 11 Tf 14 TL 70 780 Td {shown}ET ".encode()


def scan_content():
    return _PICTURE


def pdf_bytes(pages, *, catalog=b"", page=b"", stream=b"", trailer=b"", more=()):
    """The keywords add to those dictionaries. `more` are further objects, numbered from 4."""
    first = 4 + len(more)
    kids = b" ".join(b"%d 0 R" % (first + 2 * i) for i in range(len(pages)))
    objects = [
        b"<< /Type /Catalog /Pages 2 0 R %s >>" % catalog,
        b"<< /Type /Pages /Kids [%s] /Count %d >>" % (kids, len(pages)),
        b"<< /Type /Font /Subtype /Type1 /BaseFont /Helvetica /Encoding /WinAnsiEncoding >>",
        *more,
    ]
    for each in pages:
        content = page_content(each) if isinstance(each, str) else each or _PICTURE
        objects.append(
            b"<< /Type /Page /Parent 2 0 R /MediaBox [0 0 595 842] /Contents %d 0 R "
            b"/Resources << /Font << /F 3 0 R >> >> %s >>" % (len(objects) + 2, page)
        )
        objects.append(pdf_stream(content, stream))
    data, table = b"%PDF-1.4\n%\xe2\xe3\xcf\xd3\n", b"0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(data)
        data += b"%d 0 obj\n%s\nendobj\n" % (number, each)
    size = len(objects) + 1
    end = b"trailer\n<< /Size %d /Root 1 0 R %s >>\nstartxref\n%d\n" % (size, trailer, len(data))
    return data + b"xref\n0 %d\n" % size + table + end + b"%%EOF\n"


def pdf_stream(content, entries=b""):
    return b"<< /Length %d %s >>\nstream\n%s\nendstream" % (len(content), entries, content)


def write_docx(path, paragraphs, table=None):
    """The table, a list of rows of strings, follows the paragraphs."""
    body = "".join(map(word_paragraph, paragraphs))
    if table:
        body += word_table([[word_paragraph(cell) for cell in row] for row in table])
    return write_docx_parts(path, body)


def word_run(text):
    return f'<w:r><w:t xml:space="preserve">{escape(text)}</w:t></w:r>'


def word_paragraph(text):
    return f"<w:p>{word_run(text)}</w:p>"


def word_table(rows):
    """Each cell is XML."""
    cells = ("".join(f"<w:tc>{cell}</w:tc>" for cell in row) for row in rows)
    return f"<w:tbl>{''.join(f'<w:tr>{row}</w:tr>' for row in cells)}</w:tbl>"


def write_docx_parts(path, body, *, prologue="", links=(), **parts):
    """`parts` are the XML within header, footer, footnotes, numbering and so on. Each one's name
    is also its id. `links` are (id, type, address) of things outside the file."""
    roots = {"header": "hdr", "footer": "ftr"}
    kind = "application/vnd.openxmlformats-officedocument.wordprocessingml"
    types = {"document": "document.main"} | {name: name for name in parts}
    files = {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
        '<Default Extension="rels" '
        'ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        + "".join(
            f'<Override PartName="/word/{name}.xml" ContentType="{kind}.{each}+xml"/>'
            for name, each in types.items()
        )
        + "</Types>",
        "_rels/.rels": _relationships([("main", "officeDocument", "word/document.xml")]),
        "word/_rels/document.xml.rels": _relationships(
            [*((name, name, f"{name}.xml") for name in parts), *links]
        ),
        "word/document.xml": f"{prologue}<w:document {NAMESPACES}><w:body>{body}</w:body>"
        "</w:document>",
    }
    for name, xml in parts.items():
        root = roots.get(name, name)
        files[f"word/{name}.xml"] = f"<w:{root} {NAMESPACES}>{xml}</w:{root}>"
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        for name, xml in files.items():  # Undated, so that the same text gives the same bytes.
            archive.writestr(zipfile.ZipInfo(name), xml, zipfile.ZIP_DEFLATED)
    return Path(path)


def _relationships(links):
    rows = "".join(
        f'<Relationship Id="{name}" Type="{_RELATIONS}/{kind}" Target="{target}"'
        + (' TargetMode="External"/>' if "://" in target else "/>")
        for name, kind, target in links
    )
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{rows}</Relationships>'


def email(body, subject="The lease", attachments=None):
    """`attachments` maps names to bytes."""
    message = EmailMessage()
    message["From"], message["To"] = "agent@example.com", "tenant@example.org"
    message["Date"], message["Subject"] = "Mon, 03 Mar 2025 09:30:00 +0000", subject
    message.set_content(body)
    for name, data in (attachments or {}).items():
        message.add_attachment(data, "application", "octet-stream", filename=name)
    return message


def write_eml(path, body, subject="The lease", attachments=None):
    return _write(path, email(body, subject, attachments).as_bytes())


def _write(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data)
    return Path(path)
