"""How often typed answers, a library's answers and their sources are right, on a SQuAD file."""

import json
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

import click

import kvfork
from bench import options, page
from bench.report import Figure, table_row

_PART = "answers"
_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
_ANSWER_TOKENS = 96
_NUMBER = re.compile(r"\d{1,3}(?:,\d{3})+|\d+")
_INTEGER = {"type": "integer"}
_NULLABLE_EVERY = 4  # Questions, besides those about numbers.


@dataclass(frozen=True)
class Article:
    title: str
    text: str
    answers: list[tuple[str, str]]  # Each question, with its first answer.

    @property
    def questions(self) -> list[str]:
        return [question for question, _ in self.answers]

    @property
    def numbers(self) -> list[tuple[str, int]]:
        return [(q, _as_integer(answer)) for q, answer in self.answers if _NUMBER.fullmatch(answer)]


def read_articles(path: Path) -> list[Article]:
    return [
        Article(
            article["title"],
            "\n\n".join(paragraph["context"] for paragraph in article["paragraphs"]),
            [
                (asked["question"].strip(), asked["answers"][0]["text"])
                for paragraph in article["paragraphs"]
                for asked in paragraph["qas"]
            ],
        )
        for article in json.loads(path.read_text(encoding="utf-8"))["data"]
    ]


def typed_figures(articles: list[Article], documents: list[kvfork.Document]) -> Iterator[Figure]:
    plain, right = 0, dict.fromkeys(["`ask`, an integer", "`ask`, a number", "`extract`"], 0)
    for article, document in zip(articles, documents, strict=True):
        if not article.numbers:
            continue
        questions, expected = map(list, zip(*article.numbers, strict=True))
        for answer, number in zip(_ask(document, questions), expected, strict=True):
            plain += number in map(_as_integer, _NUMBER.findall(answer.text))
        found = [
            [_value(answer) for answer in _ask(document, questions, json_schema=schema)]
            for schema in (_INTEGER, {"type": "number"})
        ]
        found.append(_extract(document, [(question, _INTEGER) for question in questions]))
        for way, values in zip(right, found, strict=True):
            right[way] += sum(a == b for a, b in zip(values, expected, strict=True))
    total = sum(len(article.numbers) for article in articles)
    for way, count in right.items():
        what = f"{way}: right values over plain answers that hold the value"
        basis = f"{count} and {plain} of {total}"
        yield Figure(_PART, what, count / plain, 0.9, "{:.2f}", basis, at_least=True)


def null_figures(articles: list[Article], documents: list[kvfork.Document]) -> Iterator[Figure]:
    """The wrong article is the next one."""
    for which, shift, target in (("wrong", 1, 0.8), ("right", 0, 0.2)):
        values = []
        for number, article in enumerate(articles):
            fields = [(question, {"type": ["integer", "null"]}) for question, _ in article.numbers]
            others = [q for q in article.questions if q not in dict(article.numbers)]
            fields += [(q, {"type": ["string", "null"]}) for q in others[::_NULLABLE_EVERY]]
            values += _extract(documents[(number + shift) % len(documents)], fields)
        what, nulls = (
            f"a nullable field is `None`, asked of the {which} article",
            values.count(None),
        )
        basis = f"{nulls} of {len(values)}"
        yield Figure(_PART, what, nulls / len(values), target, "{:.1%}", basis, bool(shift))


def library_figures(
    model: kvfork.Model, articles: list[Article], documents: list[kvfork.Document]
) -> Iterator[Figure]:
    library = model.library()
    for article in articles:
        library.put(article.text, name=article.title)
    direct, searched, sources = 0, 0, []
    for article, document in zip(articles, documents, strict=True):
        both = _ask(document, article.questions), _ask(library, article.questions)
        for (_, expected), own, found in zip(article.answers, *both, strict=True):
            direct += expected.lower() in own.text.lower()
            searched += expected.lower() in found.text.lower()
            sources.append(any(expected in source.text for source in found.sources))
    what = "answers that hold the right text: the library's over the right article's"
    basis = f"{searched} and {direct} of {len(sources)}"
    yield Figure(_PART, what, searched / direct, 0.9, "{:.2f}", basis, at_least=True)
    what, basis = "the library's first source holds it", f"{sum(sources)} of {len(sources)}"
    yield Figure(_PART, what, fmean(sources), 0.7, "{:.1%}", basis, at_least=True)


def _ask(
    subject: kvfork.Document | kvfork.Library, questions: list[str], **settings: object
) -> list[kvfork.Generation]:
    return subject.ask(questions, max_new_tokens=_ANSWER_TOKENS, progress=False, **settings)


def _extract(document: kvfork.Document, fields: list[tuple[str, dict]]) -> list[object]:
    """A field that fails is neither right nor None."""
    properties = {str(i): kind | {"description": q} for i, (q, kind) in enumerate(fields)}
    found = document.extract({"properties": properties}, errors="return", progress=False)
    return [found.values.get(name, found.error) for name in properties]


def _value(answer: kvfork.Generation) -> object:
    return json.loads(answer.text) if answer.finish_reason == "stop" else None


def _as_integer(digits: str) -> int:
    return int(digits.replace(",", ""))


@click.command(context_settings={"show_default": True})
@click.argument("squad_file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--model", "name", default=_MODEL)
@options.page
def main(squad_file: Path, name: str, page_path: Path | None) -> None:
    """SQUAD_FILE has articles and questions in the JSON of SQuAD 1.1, as XQuAD's files do."""
    articles = read_articles(squad_file)
    lines = [table_row(["figure", "value", "target", "from"]), table_row(["---"] * 4)]
    with tempfile.TemporaryDirectory() as store, kvfork.load(name, store=store) as model:
        documents = [model.read(article.text, progress=False) for article in articles]
        parts = [part(articles, documents) for part in (typed_figures, null_figures)]
        for part in [*parts, library_figures(model, articles, documents)]:
            for figure in part:
                lines.append(table_row(figure.cells()[1:]))
                print(lines[-1], flush=True)
    if page_path:
        page.fill(page_path, _PART, "\n".join(lines))


if __name__ == "__main__":
    main()
