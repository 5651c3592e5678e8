"""Writes results into a Markdown page, between a pair of comments."""

from pathlib import Path


def fill(page: Path, place: str, content: str, within: str | None = None) -> None:
    """A place that the page lacks is added at the end of the one named `within`."""
    begin, end = f"<!-- {place}: begin -->\n", f"<!-- {place}: end -->"
    text = page.read_text(encoding="utf-8")
    if within and begin not in text:
        outer_end = f"<!-- {within}: end -->"
        text = text.replace(outer_end, f"{begin}{end}\n\n{outer_end}")
    before, _, rest = text.partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise ValueError(f"{page} needs the lines {begin.strip()} and {end}.")
    page.write_text(f"{before}{begin}\n{content}\n\n{end}{after}", encoding="utf-8")
