"""An output of release 0.1.0 is resumed if today's results equal its results, and only then."""

import json
import shlex
from pathlib import Path

import pytest
from tiny_models import edit_json, write_gpt2

import kvfork
from kvfork.cli.tables.resume import Keys
from kvfork.cli.tables.rows import Row

LINE, PROMPT, IDS = {"text": "Owls hunt"}, {"prompt": "Owls hunt"}, {"text": [1, 2]}
PAIR = {"context": "the note", "text": "book"}
SCORE, WORDS = ["score", None, {}], ["surprisal", {"bos": True}]


def resumes(run, folder, call, job, fields, *, status):
    """`job` and `fields` are what that release put into a key."""
    with kvfork.load(folder, threads=1) as model:
        key = Keys([model.info().fingerprint, job]).of(Row(1, fields, {}))
    released = json.dumps({"error": None, "resume_key": key}) + "\n"
    Path("out.jsonl").write_text(released)
    Path("in.jsonl").write_text(json.dumps(fields) + '\n{"text": "Rain fell"}\n')
    flags = ("in.jsonl", "-m", folder, "--threads", 1, "-o", "out.jsonl", "--resume")
    outcome = run(*shlex.split(call), *flags, status=status)
    assert ("cannot resume" in outcome.err) == bool(status)
    assert Path("out.jsonl").read_text().startswith(released)
    return Path("out.jsonl").read_text() != released


@pytest.mark.parametrize(
    ("call", "job", "fields"),
    [
        ("surprisal", WORDS, LINE),
        ("surprisal --context-separator ''", WORDS, PAIR),
        ("score", SCORE, IDS),
        ("score", SCORE, PAIR),
        ("score --no-bos", SCORE, LINE),
        ("score --no-bos", ["score", None, {"bos": False}], LINE),
        ("score --bos", ["score", None, {"bos": True}], LINE),
        ("branch --bos --candidates 2", ["branch", None, {"bos": True, "candidates": 2}], LINE),
        (
            "generate --bos --max-new-tokens 1",
            [None, None, {"bos": True, "max_new_tokens": 1}],
            PROMPT,
        ),
    ],
)
def test_equal_results_go_on(run, gpt2_folder, call, job, fields):
    assert resumes(run, gpt2_folder, call, job, fields, status=0)


@pytest.mark.parametrize(
    ("call", "job", "fields"),
    [("score", SCORE, LINE), ("surprisal", WORDS, PAIR), ("surprisal", WORDS, {"text": "过河"})],
)
def test_results_of_a_changed_default_are_refused(run, gpt2_folder, call, job, fields):
    assert not resumes(run, gpt2_folder, call, job, fields, status=1)


def test_penalties_that_left_out_the_prefix_are_refused(run, gpt2, gpt2_folder):
    Path("p.txt").write_text("Owls")
    call = "generate --prefix-file p.txt --max-new-tokens 1"
    job = [gpt2.tokenize("Owls"), None, {"max_new_tokens": 1}]
    assert resumes(run, gpt2_folder, call, job, PROMPT, status=0)
    assert not resumes(run, gpt2_folder, call, job, PROMPT | {"repetition_penalty": 2}, status=1)


def test_results_after_a_token_that_opens_a_turn_are_refused(run, gpt2, tmp_path):
    turn = gpt2.info().vocab_size
    folder = write_gpt2(tmp_path / "chat", vocab_size=turn + 1)
    (end,) = json.loads((folder / "tokenizer.json").read_text())["added_tokens"]
    added = [end, end | {"id": turn, "content": "<|im_start|>"}]
    edit_json(folder / "tokenizer.json", added_tokens=added)
    edit_json(folder / "tokenizer_config.json", bos_token="<|im_start|>")
    assert not resumes(run, folder, "surprisal", WORDS, LINE, status=1)
    assert not resumes(run, folder, "score", SCORE, PAIR | {"bos": True}, status=1)
    assert resumes(run, folder, "score", SCORE, PAIR, status=0)


def test_a_row_after_a_start_token_is_not_resumed_without_one(on_gpt2):
    call = ("score", "-", "-o", "out.jsonl")
    on_gpt2(*call, stdin="Owls hunt")
    on_gpt2(*call, "--resume", "--no-bos", stdin="Owls hunt", status=1)
