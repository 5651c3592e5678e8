import shlex
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def lease(in_own_folder):
    Path("f.txt").write_text("The tenant pays.")


@pytest.mark.parametrize(
    "line",
    [
        "ask f.txt What is the fee",
        "ask f.txt who pays?",
        "ask f.txt Define 'late fee'",
        "ask f.txt 'Who pays?' and why?",
        "ask f.txt Кто платит",
        "ask What is the fee",
        "ask f.txt 'Who pays?' --instructions Be brief.",
        "generate Once upon a time",
        "generate f.txt --system You are terse",
        "score my file.txt",
        "surprisal f.txt --text-column Target word",
        "branch The cat --candidates 2",
    ],
)
def test_a_text_that_the_shell_split_is_a_wrong_call(run, line):
    outcome = run(*shlex.split(line), "--model", "./never-loaded", status=2)
    assert "put quotes around" in outcome.err
    assert outcome.out == ""


@pytest.mark.parametrize(
    "questions",
    [
        ["Summarise"],
        ["Who?", "When?", "why?"],
        ["Summarise", "Who pays?", "Why"],
        ["who pays", "when does it end"],
        ["谁付钱", "费用是多少"],
    ],
)
def test_short_questions_are_still_answered(ask, questions):
    assert ask("f.txt", *questions, "--json").column("question") == questions


def test_one_word_of_instructions_may_go_with_a_one_word_question(ask):
    assert ask("f.txt", "why?", "--instructions", "French", "--json").column("question") == ["why?"]
