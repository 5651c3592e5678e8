import json
from pathlib import Path

import pytest
import tiny_models
from row_files import read_csv, write_rows

PROMPTS = ["The old ferry", tiny_models.prose(60), "Zoë said “tea”", "Why"]


def assert_equal(records, generations):
    names = ["text", "token_ids", "logprobs", "finish_reason", "prompt_tokens", "truncated_tokens"]
    assert [[record[name] for name in names] for record in records] == [
        [getattr(generation, name) for name in names] for generation in generations
    ]


@pytest.mark.parametrize("batch_size", [1, 3, 64])
def test_results_are_the_librarys_in_the_files_order(generate, gpt2, batch_size):
    outcome = generate(write_rows(*PROMPTS, name="a.txt"), "--batch-size", batch_size)
    assert_equal(outcome.records, gpt2.generate(PROMPTS, max_new_tokens=4))
    assert outcome.err == ""


def test_rows_may_come_from_standard_input(generate, gpt2):
    outcome = generate("-", "--keep", "prompt", stdin="\r\n".join(PROMPTS).encode("utf-16"))
    assert outcome.column("prompt") == PROMPTS
    assert_equal(outcome.records, gpt2.generate(PROMPTS, max_new_tokens=4))


def test_a_hyphen_as_the_output_is_stdout(generate):
    assert generate("-", "-o", "-", stdin="Owls").out == generate("-", stdin="Owls").out


def test_a_column_flag_that_cannot_apply_gets_a_warning(generate):
    outcome = generate("-", "--input-format", "lines", "--text-column", "a", stdin="Owls")
    assert "--text-column has no effect" in outcome.err


def test_a_rows_settings_replace_the_flags(generate, gpt2):
    name = write_rows(
        {"prompt": "Owls", "max_new_tokens": 40.0},
        {"prompt": "Owls", "seed": 2, "top_k": 5},
        {"prompt": [65, 66], "logit_bias": {"70": 100}, "temperature": None},
        {"prompt": "Owls", "allow": [120], "stop": "xx"},
    )
    outcome = generate(name, "--temperature", 0.9, "--seed", 1)
    flags = {"max_new_tokens": 4, "temperature": 0.9, "seed": 1}
    expected = [
        gpt2.generate("Owls", **flags | {"max_new_tokens": 40}),
        gpt2.generate("Owls", **flags | {"seed": 2, "top_k": 5}),
        gpt2.generate([65, 66], **flags, logit_bias={70: 100}),
        gpt2.generate("Owls", **flags, allow=[120], stop="xx"),
    ]
    assert_equal(outcome.records, expected)
    assert outcome.column("text")[2:] == ["FFFF", ""]


def test_each_sample_is_a_record(generate, gpt2):
    outcome = generate(
        write_rows({"id": 7, "prompt": "Owls"}), "-n3", "--temperature=1", "--seed=5"
    )
    assert (outcome.column("id"), outcome.column("sample")) == ([7, 7, 7], [0, 1, 2])
    assert_equal(
        outcome.records, gpt2.generate("Owls", n=3, temperature=1, seed=5, max_new_tokens=4)
    )


def test_chats_come_from_messages_or_from_a_flag(generate, llama, llama_folder):
    chat = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Say yes."}]
    name = write_rows({"messages": chat}, {"prompt": "Say yes."})
    outcome = generate(name, "--model", llama_folder, "--system", "Be brief.")
    assert_equal(outcome.records, llama.chat([chat, chat], max_new_tokens=4))


def test_a_role_is_known_in_any_letter_case(generate, llama_folder):
    rows = [{"messages": [{"role": role, "content": "Hi"}]} for role in ("user", "USER", " User")]
    first, *others = generate(write_rows(*rows), "--model", llama_folder).column("logprobs")
    assert others == [first, first]


def test_a_long_row_and_a_malformed_row_cost_only_themselves(generate, gpt2):
    rows = [{"id": line, "prompt": tiny_models.prose(5, seed=line)} for line in range(1, 51)]
    good = [row for row in rows if row["id"] not in (17, 30)]
    rows[16] = {"id": 17, "prompt": [65] * 1100}
    rows[29] = '{"id": 30, "prompt": "never closed}'

    outcome = generate(write_rows(*rows), status=1)

    results = [record for record in outcome.records if record["error"] is None]
    assert [record["id"] for record in results] == [row["id"] for row in good]
    assert_equal(results, gpt2.generate([row["prompt"] for row in good], max_new_tokens=4))
    too_long, malformed = outcome.column("error")[16], outcome.column("error")[29]
    assert too_long.startswith("line 17: ")
    assert "1100" in too_long.replace(",", "")
    assert "1024" in too_long.replace(",", "")
    assert too_long.count("--truncate left") == 1
    assert malformed.startswith("line 30: this is not valid JSON")
    assert too_long in outcome.err
    assert "2 of 50 rows failed" in outcome.err


def test_a_cut_is_made_on_request_and_reported(generate):
    outcome = generate(write_rows({"prompt": [65] * 1100}), "--truncate", "left")
    assert outcome.column("truncated_tokens") == [1100 + 4 - 1024]


def test_every_kind_of_bad_field_is_an_error_of_its_row(generate):
    bad_prompts = ["", [], ["a", "b"], [[1]], 5, [1.5], [True], [-1], [10**30], "\ud800", None]
    bad_settings = [
        {"max_new_tokens": -4},
        {"max_new_tokens": "many"},
        {"temperature": float("nan")},
        {"top_p": 0.5},
        {"seed": [1, 2]},
        {"stop": 3},
        {"logit_bias": {"owl": 1}},
        {"n": 0},
        {"truncate": "middle"},
        {"template_args": {}},
        {"messages": [{"role": "user", "content": "Hi"}]},
    ]
    rows = [{"prompt": prompt} for prompt in bad_prompts] + [{"messages": []}, {"messages": "Hi"}]
    rows += [{"prompt": "Owls"} | setting for setting in bad_settings]
    *errors, last = generate(write_rows(*rows, {"prompt": "Owls"}), status=1).column("error")
    assert [str(error).split(":")[0] for error in errors] == [
        f"line {line + 1}" for line in range(len(rows))
    ]
    assert last is None


def test_a_prefix_comes_before_every_row_and_is_computed_once(generate, gpt2):
    text = tiny_models.prose(100) + "\n"
    Path("prefix.txt").write_text(text)
    gpt2.prefix(text).save("saved")
    expected = gpt2.generate([text + prompt for prompt in PROMPTS], max_new_tokens=4)
    for prefix in ("prefix.txt", "saved"):
        outcome = generate(write_rows(*PROMPTS, name="a.txt"), "--prefix-file", prefix)
        assert_equal(outcome.records, expected)
        assert min(outcome.column("cached_tokens")) >= len(gpt2.tokenize(text)) - 1


def test_a_learned_prefix_comes_first(generate, gpt2):
    vectors = tiny_models.random_values("soft", (8, 64))
    folder = tiny_models.write_learned_prefix(Path("tuned"), "PROMPT_TUNING", vectors)
    outcome = generate("-", "--learned-prefix", folder, stdin="Owls")
    expected = gpt2.generate("Owls", prefix=gpt2.load_learned_prefix(folder), max_new_tokens=4)
    assert_equal(outcome.records, [expected])


def test_a_tables_other_columns_pass_through_to_csv(generate, gpt2):
    name = write_rows("ID;List;Prompt", '01;"A;\nB";Owls', name="a.csv")
    assert generate(name, "--output", "out.csv").out == ""
    (record,) = read_csv("out.csv")
    expected = gpt2.generate("Owls", max_new_tokens=4)
    assert (record["id"], record["List"], record["error"]) == ("01", "A;\nB", "")
    assert json.loads(record["logprobs"]) == expected.logprobs


def test_a_column_that_collides_with_a_result_is_refused(generate):
    name = write_rows("prompt,Error", "Owls,none", name="a.csv")
    assert "--drop 'Error'" in generate(name, status=2).err
    assert generate(name, "--drop", "Error").column("error") == [None]


def test_formulas_stay_text_in_csv(generate):
    formulas = ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"]
    rows = [{"id": each, "prompt": "Owls", "allow": [ord("=")]} for each in [*formulas, "-2.5"]]
    generate(write_rows(*rows), "-o", "out.csv")
    records = read_csv("out.csv")
    assert [record["id"] for record in records] == [*(f"'{each}" for each in formulas), "-2.5"]
    assert {record["text"] for record in records} == {"'===="}


def test_a_formula_stays_text_where_semicolons_and_tabs_part_cells_too(generate):
    generate(write_rows("prompt,a;=1", "Owls,b\t=2", name="a.csv"), "-o", "out.csv")
    header, row = Path("out.csv").read_text(encoding="utf-8-sig").split("\n")[:2]
    assert (header.split(",")[0], row.split(",")[0]) == ('"a;=1"', '"b\t=2"')


def test_json_output_has_no_control_codes_and_loses_none(generate):
    awkward = "\x1b]0;title\x07\x9b2J\x7f\u2028"
    outcome = generate(write_rows({"id": awkward, "prompt": "Owls", "allow": [0x1B]}))
    assert outcome.out.rstrip("\n").isprintable()
    assert (outcome.column("id"), outcome.column("text")) == ([awkward], ["\x1b" * 4])


def test_an_output_is_replaced_only_on_request(generate):
    name, output = write_rows({"prompt": "Owls"}), Path("out.jsonl")
    output.write_text("precious\n" * 100)
    assert "--overwrite" in generate(name, "-o", output, status=2).err
    generate(name, "-o", output, "--overwrite", "--top-p", 0.5, status=2)
    generate(name, "-o", output, "--overwrite", "--model", "./missing", status=1)
    assert output.read_text() == "precious\n" * 100
    generate(name, "-o", output, "--overwrite")
    assert output.read_text(encoding="utf-8") == generate(name).out


def test_the_input_is_never_the_output(generate):
    name = write_rows({"prompt": "Owls"})
    Path("link.jsonl").symlink_to(name)
    assert "also an input" in generate(name, "-o", "link.jsonl", "--overwrite", status=2).err
    assert json.loads(Path(name).read_text()) == {"prompt": "Owls"}


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["-o", "out.xlsx"], 2, ".jsonl, .csv, .tsv or .parquet"),
        (["-o", "nowhere/out.csv"], 1, "no folder nowhere"),
        (["--resume"], 2, "needs --output"),
        (["--max-new-tokens", -1], 2, "--max-new-tokens"),
        (["--top-p", 0.5], 2, "--top-p"),
        (["--encoding", "hex"], 2, "no encoding"),
        (["--separator", "ab"], 2, "one character"),
        (["--chat"], 2, "no chat template"),
        (["--chat", "--prefix-file", "rows.jsonl"], 2, "--system"),
        (["--prefix-file", "missing.txt"], 1, "missing.txt: No such file"),
        (["--memory", "lots"], 2, "--memory"),
        (["--dtype", "float7"], 2, "float7"),
    ],
)
def test_a_wrong_call_names_its_cause_and_does_nothing(generate, flags, status, message):
    outcome = generate(write_rows({"prompt": "Owls"}), *flags, status=status)
    assert message in outcome.err
    assert outcome.out == ""
    assert [path.name for path in Path().iterdir()] == ["rows.jsonl"]
