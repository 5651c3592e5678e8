from pathlib import Path

from row_files import AWKWARD_WORDS, read_csv, write_table


def test_it_has_the_cells_of_csv_and_resumes(on_gpt2):
    notes = [*AWKWARD_WORDS, "a\tb", "two\nlines"]
    name = write_table([["note", "text"], *([note, "Owls hunt"] for note in notes)])
    for output in "out.csv", "out.tsv":
        on_gpt2("surprisal", name, "-o", output)
    records = read_csv("out.tsv", "\t")
    assert records == read_csv("out.csv")
    assert [each["note"] for each in records[::2]] == ["'" * (x == "=1+1") + x for x in notes]

    whole = Path("out.tsv").read_bytes()
    Path("out.tsv").write_bytes(whole[: whole.rindex(b"lines")])
    on_gpt2("surprisal", name, "-o", "out.tsv", "--resume")
    assert Path("out.tsv").read_bytes() == whole


def test_only_a_line_that_could_split_into_a_formula_is_quoted(on_gpt2):
    name = write_table([["note", "text"], ["a, b", "Owls hunt"], ["a,=1+1", "Owls hunt"]])
    on_gpt2("score", name, "-o", "out.tsv")
    _, plain, quoted = Path("out.tsv").read_text(encoding="utf-8").splitlines()
    assert plain.startswith("a, b\t-")
    assert quoted.startswith('"a,=1+1"\t"-')
