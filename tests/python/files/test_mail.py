import base64
import quopri

import pytest
import sample_files as samples

from kvfork import InputError, read_file

pytestmark = pytest.mark.filterwarnings("error")

HEAD = (
    "From: agent@example.com\nTo: tenant@example.org\n"
    "Date: Mon, 03 Mar 2025 09:30:00 +0000\nSubject: The lease\n\n"
)


def text_of(message):
    return read_file(message.as_bytes(), name="m.eml").text


def test_the_headers_come_before_the_body():
    path = samples.write_eml("m.eml", "The fee is £950.\n\nRegards", subject="Zoë’s café " * 9)
    subject = ("Zoë’s café " * 9).strip()
    assert (
        read_file(path).text == HEAD.replace("The lease", subject) + "The fee is £950.\n\nRegards"
    )


@pytest.mark.parametrize(("plain", "expected"), [("Plain.", "Plain."), (" ", "Rich.")])
def test_plain_text_is_preferred_unless_it_is_blank(plain, expected):
    message = samples.email(plain)
    message.add_alternative("<p>Rich.<!-- no --></p>", subtype="html")
    assert text_of(message) == HEAD + expected


@pytest.mark.parametrize("subtype", ["plain", "html"])
@pytest.mark.parametrize(
    ("text", "charset"), [("Привет", "koi8-r"), ("渡し船", "iso-2022-jp"), ("Zoë", "utf-16")]
)
def test_a_body_is_decoded_as_it_declares(text, charset, subtype):
    message = samples.email("")
    message.set_content(text.encode(charset), "text", subtype, params={"charset": charset})
    assert text_of(message) == HEAD + text


def test_raw_utf8_is_read_whatever_is_declared():
    data = "Subject: Zoë\r\nContent-Type: text/plain; charset=us-ascii\r\n\r\n£9\r\nnet".encode()
    assert read_file(data, name="m.eml").text == "Subject: Zoë\n\n£9\nnet"


def test_attachments_are_read_or_else_named():
    attachments = {
        "lease.pdf": samples.pdf_bytes(["Rent is due."]),
        "terms.docx": samples.write_docx("t.docx", ["No pets."]).read_bytes(),
        "scan.pdf": samples.pdf_bytes([samples.SCAN]),
        "photo.png": b"\x89PNG\r\n",
        "note.txt": b"Keys inside.",
    }
    with pytest.warns(UserWarning, match="^m.eml: its attachment") as said:
        file = read_file(samples.write_eml("m.eml", "See these.", attachments=attachments))
    assert file.text == HEAD + (
        "See these.\n\nAttachment: lease.pdf\n\nRent is due.\n\nAttachment: terms.docx\n\nNo pets."
        "\n\nAttachment, not read: scan.pdf\n\nAttachment, not read: photo.png"
        "\n\nAttachment: note.txt\n\nKeys inside."
    )
    assert file.page_starts == ()
    scan, photo = (str(each.message) for each in said)
    assert "scan.pdf is a scan" in scan
    assert "photo.png is an image" in photo


def test_what_is_attached_to_the_html_version_alone_is_not_lost():
    message = samples.email("Plain.")
    message.add_alternative("<p>Rich.</p>", subtype="html")
    rich = message.get_payload()[1]
    rich.add_related(b"\x89PNG\r\n", "image", "png")
    rich.add_attachment(samples.pdf_bytes(["Rent."]), "application", "pdf", filename="a.pdf")
    rest = "Plain.\n\nAttachment, not read: image/png\n\nAttachment: a.pdf\n\nRent."
    assert text_of(message) == HEAD + rest


def test_a_forwarded_email_is_read():
    message = samples.email("See below.")
    message.add_attachment(samples.email("The first."))
    assert text_of(message) == f"{HEAD}See below.\n\nAttached email:\n\n{HEAD}The first."


def test_an_email_that_was_cut_short_says_so():
    data = samples.email("Hello.", attachments={"a.txt": b"owls " * 99}).as_bytes()
    with pytest.warns(UserWarning, match="m.eml is cut short"):
        assert "Hello." in read_file(data[:-200], name="m.eml").text


def test_what_is_only_named_as_an_email_is_refused():
    with pytest.raises(InputError, match="m.eml is not an email"):
        read_file(b"Just some words.", name="m.eml")


def test_headers_are_read_as_they_are_written():
    text = "To: Ann Lee <a@x.uk>; Bob Ray <b@x.uk>\nDate: Fri, 3 May 2024 3:15 PM\n\nHello."
    data = b'From: "=?utf-8?q?Zo=C3=AB?=" <z@x.uk>\n' + text.encode()
    assert read_file(data, name="m.eml").text == f'From: "Zoë" <z@x.uk>\n{text}'


def test_a_stub_gives_way_to_the_html():
    message = samples.email(f"View this in your browser: https://example.com/{'x' * 300}")
    message.add_alternative(f"<p>{(text := 'The total is 900. ' * 5)}</p>", subtype="html")
    assert text_of(message) == HEAD + text.strip()


@pytest.mark.parametrize(
    ("coding", "encode"),
    [("base64", base64.encodebytes), ("quoted-printable", quopri.encodestring)],
)
def test_an_encoded_email_that_is_attached_is_read(coding, encode):
    head = f"Subject: A\nContent-Type: message/rfc822\nContent-Transfer-Encoding: {coding}\n\n"
    data = head.encode() + encode(b"Subject: B\n\nRent = 900")
    text = "Subject: A\n\nAttached email:\n\nSubject: B\n\nRent = 900"
    assert read_file(data, name="m.eml").text == text


@pytest.mark.parametrize("letters", [13, 14, 15])
def test_base64_that_was_cut_short_is_read_as_far_as_it_goes(letters):
    data = b"Subject: A\nContent-Transfer-Encoding: base64\n\n"
    data += base64.b64encode(b"Rent is 900 pounds")[:letters]
    with pytest.warns(UserWarning, match="m.eml is cut short"):
        assert read_file(data, name="m.eml").text.startswith("Subject: A\n\nRent is 9")


@pytest.mark.parametrize("name", ["a.mht", "export.doc"])
def test_a_page_that_was_saved_in_one_file_is_read_as_a_page(name):
    data = (
        b"MIME-Version: 1.0\nContent-Type: multipart/related; boundary=b\n\n"
        b"--b\nContent-Type: text/html\n\n<p>Rent.<!-- no -->\n"
        b"--b\nContent-Type: text/css\n\np { color: red }\n--b--\n"
    )
    assert read_file(data, name=name).text == "Rent."
