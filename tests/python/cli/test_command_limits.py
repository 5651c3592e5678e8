"""Past each limit comes a refusal, from a process whose memory and processor time are capped."""

import resource
from pathlib import Path

import pytest

from kvfork._input.limits import MAX_DATA_DEPTH
from kvfork.cli import limits

MEMORY_BYTES = 1_500_000_000
PROCESSOR_SECONDS = 30  # Each takes a few at most. Quadratic work would take hours.

ROW = '{"prompt": "Owls"}\n'


def cap():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
    resource.setrlimit(resource.RLIMIT_CPU, (PROCESSOR_SECONDS, PROCESSOR_SECONDS))


@pytest.fixture
def capped(spawn, gpt2_folder):
    """Returns the status, the lines of stdout, and stderr."""

    def capped(*arguments):
        flags = ("--model", gpt2_folder, "--threads", 1, "--memory", "32MB")
        process = spawn(*arguments, *flags, "--max-new-tokens", 1, preexec_fn=cap)
        out, err = process.communicate()
        return process.returncode, out.decode().splitlines(), err.decode()

    return capped


def write(name, *pieces):
    """A piece is a text, or a text and how often it is repeated."""
    with Path(name).open("w", encoding="utf-8") as file:
        for piece in pieces:
            file.write(piece if isinstance(piece, str) else piece[0] * piece[1])
    return name


LONG = limits.MAX_CHARACTERS + 1
AS_ROWS, AS_DOCUMENT = ("generate", "{}"), ("ask", "{}", "Why?")
AS_QUESTIONS = ("ask", "short.txt", "--questions", "{}")
AS_SCHEMA = ("generate", "short.txt", "--json-schema", "{}")
STOPS = {
    "line.txt": (AS_ROWS, [("x", LONG)], "line 1: a line may have 50,000,000"),
    "document.txt": (AS_DOCUMENT, [("\n", LONG)], "more than 50,000,000 characters"),
    "questions.txt": (AS_QUESTIONS, [("Why?\n", limits.MAX_QUESTIONS + 1)], "than 100,000"),
    "deep.json": (AS_SCHEMA, [('{"not":', 1_000_000)], "nested too deeply"),
}


@pytest.mark.parametrize("name", STOPS)
def test_a_file_past_a_limit_stops_the_command_in_one_line(capped, name):
    arguments, pieces, message = STOPS[name]
    write("short.txt", "Owls")
    write(name, *pieces)
    status, out, err = capped(*(each.format(name) for each in arguments))
    Path(name).unlink()
    assert (status in (1, 2), out, err.count("\n")) == (True, [], 1), err
    assert message in err


def test_an_endless_file_is_refused(capped):
    status, _, err = capped("ask", "/dev/zero", "Why?", "--encoding", "utf-8")
    assert (status, "more than 50,000,000 characters" in err) == (1, True)


def test_a_json_row_past_a_limit_fails_alone(capped):
    name = write(
        "rows.jsonl",
        *[ROW, '{"id": ', ("[", 1_000_000), "\n"],
        *['{"id": ', ("[", 128), ("]", 128), "}\n"],
        *['{"id": ', ("9", 1_000_000), "}\n"],
        *['{"id": "', ("\\n", 10_000_000), '", "stop": ', ("[", 200), "\n", ROW],
    )
    status, out, err = capped("generate", name)
    Path(name).unlink()
    assert (status, ['"error": null' in line for line in out]) == (1, [True, *[False] * 4, True])
    expected = ["nested too deeply", "128 deep", "thousands of digits", "not valid JSON"]
    assert all(map(str.__contains__, err.splitlines(), expected)), err


def test_quotes_left_open_on_every_line_cost_no_more_than_other_rows(capped):
    rows = 20_000
    status, out, _ = capped("generate", write("rows.csv", "id,prompt\n", ('1","\n', rows)))
    assert (status, len(out)) == (1, rows)


def test_what_lies_just_within_the_limits_is_read(generate):
    depth = MAX_DATA_DEPTH - 1
    name = write("deep.jsonl", '{"prompt": "Owls", "id": ', ("[", depth), ("]", depth), "}")
    assert generate(name).column("error") == [None]


def test_too_many_words_are_refused(on_gpt2):
    words = write("words.txt", ("a ", limits.MAX_WORDS + 1))
    outcome = on_gpt2("branch", "-", "--candidates", 1, "--allow-words", words, status=1)
    assert "more than 1,000,000 words" in outcome.err
