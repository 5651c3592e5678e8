import math

import pyarrow.parquet as pq
import pytest
from row_files import read_csv, write_rows

TEXTS = ["Owls hunt, née", "The ferry leaves"]


def test_each_token_has_the_librarys_record(on_gpt2, gpt2):
    name = write_rows(*({"id": f"t{n}", "text": text} for n, text in enumerate(TEXTS)))
    flags = ("--per", "token", "--ranks", "--eos", "--layer", 1, "--top-logprobs", 2)
    on_gpt2("score", name, *flags, "-o", "out.parquet")
    scores = gpt2.score(TEXTS, ranks=True, eos=True, layer=1, top_logprobs=2)
    expected = [
        {"id": f"t{row}", "row": row, **record, "error": None}
        | {"top_logprobs": [{"id": token, "logprob": logprob} for token, logprob in likeliest]}
        for row, score in enumerate(scores)
        for record, likeliest in zip(score.records(), score.top_logprobs, strict=True)
    ]
    assert pq.read_table("out.parquet").drop_columns("resume_key").to_pylist() == expected


def test_a_failed_row_has_one_record_among_the_tokens(on_gpt2):
    name = write_rows({"text": [5, 6]}, {"text": 7}, {"text": ""})
    *_, token, wrong, empty = on_gpt2("score", name, "--per", "token", status=1).records
    assert (token["token_id"], token["start"]) == (6, None)
    assert [(each["row"], each["error"][:7]) for each in (wrong, empty)] == [
        (1, "line 2:"),
        (2, "line 3:"),
    ]


def test_ranks_are_a_column_only_when_asked_for(on_gpt2, gpt2):
    name = write_rows(*TEXTS, name="a.txt")
    on_gpt2("score", name, "-o", "plain.csv")
    on_gpt2("score", name, "--ranks", "-o", "ranked.csv")
    plain, ranked = read_csv("plain.csv")[0], read_csv("ranked.csv")[0]
    assert set(ranked) - set(plain) == {"ranks"}
    assert ranked["ranks"] == str(gpt2.score(TEXTS[0], ranks=True).ranks)


@pytest.mark.parametrize("flags", [(), ("--layer", 1), ("--window", 4)])
def test_the_tokens_surprisals_add_up_to_the_words(on_gpt2, flags):
    name = write_rows({"text": "the river ", "context": "We crossed"}, {"text": TEXTS[0]})
    tokens = on_gpt2("surprisal", name, "--per", "token", *flags)
    words = on_gpt2("surprisal", name, *flags).column("surprisal")
    assert math.fsum(tokens.column("surprisal")) == pytest.approx(math.fsum(words))
    assert len(tokens.records) > len(words)


def test_a_layer_reaches_surprisal(on_gpt2, gpt2):
    found = on_gpt2("surprisal", "-", "--layer", 1, stdin=TEXTS[1]).column("surprisal")
    assert found == [word["surprisal"] for word in gpt2.surprisal(TEXTS[1], layer=1)]


@pytest.mark.parametrize("command", ["score", "surprisal"])
def test_a_layer_out_of_range_is_a_wrong_call(on_gpt2, command):
    assert "--layer" in on_gpt2(command, "-", "--layer", 99, stdin=TEXTS[0], status=2).err


@pytest.mark.parametrize("command", ["score", "surprisal"])
@pytest.mark.parametrize("flags", [("--per", "token"), ("--layer", 1)])
def test_other_records_do_not_resume_a_file(on_gpt2, command, flags):
    call = (command, write_rows(*TEXTS, name="a.txt"), "-o", "out.jsonl", "--resume")
    on_gpt2(*call)
    assert "cannot resume" in on_gpt2(*call, *flags, status=1).err


def test_beams_are_the_librarys(generate, gpt2):
    flags = ("--num-beams", 3, "--length-penalty", 0.5, "-n", 2)
    outcome = generate("-", *flags, stdin=TEXTS[1])
    beams = gpt2.generate(TEXTS[1], num_beams=3, length_penalty=0.5, n=2, max_new_tokens=4)
    assert outcome.column("token_ids") == [beam.token_ids for beam in beams]
    assert "--num-beams" in generate("-", "--num-beams", 0, stdin="a", status=2).err
