"""Writes results into a Markdown page, between a pair of comments."""

from pathlib import Path


def fill(page: Path, place: str, content: str) -> None:
    begin, end = f"<!-- {place}: begin -->\n", f"<!-- {place}: end -->"
    before, _, rest = page.read_text(encoding="utf-8").partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise ValueError(f"{page} needs the lines {begin.strip()} and {end}.")
    page.write_text(f"{before}{begin}\n{content}\n\n{end}{after}", encoding="utf-8")
