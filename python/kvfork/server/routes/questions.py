"""Questions for one document, or for all of an owner's."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import asdict
from functools import cache
from typing import Annotated, Any

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

import kvfork
from kvfork.server.documents import Opened
from kvfork.server.errors import Refusal, blaming, check_limit
from kvfork.server.fields import (
    STREAMS,
    Body,
    Count,
    Sampling,
    Text,
    Texts,
    TopCount,
    TopLogprobs,
    as_rows,
    check_reply_size,
)
from kvfork.server.jobs import Deltas, Job, TheJob
from kvfork.server.limits import (
    MAX_FIELDS,
    MAX_PASSAGES,
    MAX_QUERY_CHARACTERS,
    MAX_ROWS,
    MAX_SOURCES,
)
from kvfork.server.workers import in_thread

router = APIRouter(tags=["Documents"])

History = Annotated[
    list[Annotated[list[Text], Field(min_length=2, max_length=2)]],
    Field(description="Earlier [question, answer] pairs.", fail_fast=True),
]
Sources = Annotated[int, Field(ge=0, le=MAX_SOURCES)]
Ids = Annotated[list[str], Field(min_length=1, max_length=MAX_ROWS, fail_fast=True)]


class Source(BaseModel):
    """`start` and `end` count the code points of the document's text."""

    document: str
    name: str | None
    text: str
    start: int
    end: int
    page: int | None


class AskRequest(Sampling):
    questions: Texts
    history: History | None = None
    max_new_tokens: Count = 256
    min_new_tokens: Count = 0
    top_logprobs: TopCount = 0
    json_schema: dict[str, Any] | None = None
    sources: Sources = 0
    answer_start: str | None = None

    def rows(self, context_length: int) -> list[str | list[int]]:
        questions = as_rows("questions", self.questions, self.n)
        samples, most = len(questions) * self.n, min(self.max_new_tokens, context_length)
        check_reply_size("max_new_tokens", samples * most, self.top_logprobs)
        return questions

    def settings(self) -> dict[str, Any]:
        own = AskRequest.model_fields.keys() - Sampling.model_fields.keys() - {"questions"}
        return super().settings() | {name: getattr(self, name) for name in own}


class AskLibraryRequest(AskRequest):
    sources: Sources = 1
    documents: Ids | None = None


class Written(BaseModel):
    text: str
    reasoning: str
    token_ids: list[int]
    logprobs: list[float]
    top_logprobs: TopLogprobs


class Generation(Written):
    finish_reason: str
    prompt_tokens: int
    cached_tokens: int
    sources: list[Source]


class Answer(Generation):
    index: int
    sample: int


class Answers(BaseModel):
    data: list[Answer]


class Delta(Written):
    index: int
    sample: int
    result: Generation | None


class ChooseRequest(Body):
    questions: Texts
    options: Annotated[list[Text], Field(min_length=1, max_length=MAX_ROWS, fail_fast=True)]
    history: History | None = None


class Choice(BaseModel, from_attributes=True):
    best: str | list[int]
    index: int
    probabilities: list[float]
    logprobs: list[float]


class Choices(BaseModel):
    data: list[Choice]


class ExtractRequest(Body):
    json_schema: dict[str, Any]
    max_new_tokens: Count = 256


class Extraction(BaseModel):
    document: str
    values: dict[str, Any]
    sources: dict[str, Source | None]


class SearchRequest(Body):
    query: Annotated[str, Field(max_length=MAX_QUERY_CHARACTERS)]
    k: Annotated[int, Field(ge=1, le=MAX_PASSAGES)] = 5
    documents: Ids | None = None


class Passages(BaseModel):
    data: list[Source]


@router.post("/v1/documents/{document_id}/ask", response_model=Answers, responses=STREAMS)
async def ask(job: TheJob, document_id: str, body: AskRequest) -> Response:
    """Answers one question, or each of a list. No question sees another."""
    questions = body.rows(job.model.context_length)
    with blaming("questions", body):
        async with _open(job, document_id, body) as document:
            deltas = await document.aio.ask(
                questions, stream=True, progress=job.progress, **body.settings()
            )
            return await _answer(job, body, deltas, _citing(job, document_id))


@router.post("/v1/ask", response_model=Answers, responses=STREAMS)
async def ask_library(job: TheJob, body: AskLibraryRequest) -> Response:
    """Answers each question from the passages that a search for it finds."""
    questions = body.rows(job.model.context_length)
    await in_thread(job.documents.check_ids, body.documents or [])
    with blaming("questions", body):
        deltas = await job.documents.library.aio.ask(
            questions,
            documents=body.documents,
            stream=True,
            progress=job.progress,
            **body.settings(),
        )
        return await _answer(job, body, deltas, _citing(job))


@router.post("/v1/documents/{document_id}/choose", response_model=Choices)
async def choose(job: TheJob, document_id: str, body: ChooseRequest) -> Response:
    """Scores each option as the answer to one question, or to each of a list."""
    questions = as_rows("questions", body.questions, len(body.options))
    history: Any = body.history
    with blaming("questions", body):
        async with _open(job, document_id, body) as document:
            if not isinstance(document, kvfork.Document):
                raise Refusal(
                    "document_id: choose reads a document whole, and this one is longer than the "
                    f"{job.model.context_length} tokens of the model's context; use ask or "
                    "extract, with the options as an enum in json_schema",
                    "document_id",
                    code="context_length_exceeded",
                )
            choices = await document.aio.choose(
                questions, body.options, history=history, progress=job.progress
            )
    return await job.reply(Choices, data=choices)


@router.post("/v1/documents/{document_id}/extract", response_model=Extraction)
async def extract(job: TheJob, document_id: str, body: ExtractRequest) -> Response:
    """Fills in an object. Each property is a question: its description, or else its name."""
    fields = _count_fields(body.json_schema)
    check_limit("json_schema", fields, MAX_FIELDS, "fields")
    most = min(body.max_new_tokens, job.model.context_length)
    check_reply_size("max_new_tokens", fields * most, 0)
    with blaming("json_schema", body):
        async with _open(job, document_id, body) as document:
            found = await document.aio.extract(
                body.json_schema,
                max_new_tokens=body.max_new_tokens,
                errors="return",
                progress=job.progress,
            )
        if type(found.error) is kvfork.Error:  # A value was cut short, as it would be next time.
            raise Refusal(f"max_new_tokens: {found.error}", "max_new_tokens")
        if found.error:
            raise found.error
    cite = _citing(job, document_id)
    return await job.reply(
        lambda: Extraction(
            document=document_id,
            values=found.values,
            sources={name: cite(x) if x else None for name, x in found.sources.items()},
        )
    )


@router.post("/v1/search", response_model=Passages)
async def search(job: TheJob, body: SearchRequest) -> Response:
    """The passages that best match a query's words, the best first."""
    await in_thread(job.documents.check_ids, body.documents or [])
    with blaming("query", body):
        library = job.documents.library
        found = await library.aio.search(body.query, k=body.k, documents=body.documents)
    return await job.reply(lambda: Passages(data=list(map(_citing(job), found))))


def _count_fields(schema: dict[str, Any]) -> int:
    """Of its largest object, as a `$ref` at the top may name any in a group such as `$defs`."""
    named = (x for group in schema.values() if isinstance(group, dict) for x in group.values())
    fields = (x.get("properties") for x in (schema, *named) if isinstance(x, dict))
    return max((len(x) for x in fields if isinstance(x, dict)), default=0)


async def _answer(
    job: Job, body: AskRequest, deltas: Deltas, cite: Callable[[kvfork.Source], Source]
) -> Response:
    def generation(result: kvfork.Generation) -> dict[str, Any]:
        fields = {name: getattr(result, name) for name in Generation.model_fields}
        return fields | {"sources": list(map(cite, result.sources))}

    def event(delta: kvfork.Delta) -> Delta:
        fields = {name: getattr(delta, name) for name in Delta.model_fields}
        return Delta.model_validate(fields | {"result": delta.result and generation(delta.result)})

    results = {}
    async with aclosing(deltas):
        if body.stream:
            await job.begin_stream()
        async for delta in job.measured(deltas):
            if body.stream:
                await job.send(event, delta)
            elif delta.result is not None:
                results[delta.index, delta.sample] = delta.result
    if body.stream:
        return job.end_stream()
    ordered = sorted(results.items())
    return await job.reply(
        lambda: Answers(data=[Answer(index=i, sample=n, **generation(x)) for (i, n), x in ordered])
    )


def _citing(job: Job, id: str | None = None) -> Callable[[kvfork.Source], Source]:
    """Gives a source its document's name. The function blocks."""
    name_of = cache(job.documents.name)

    def cite(source: kvfork.Source) -> Source:
        document = id or source.document
        assert document is not None
        return Source.model_validate(
            asdict(source) | {"document": document, "name": name_of(document)}
        )

    return cite


@asynccontextmanager
async def _open(job: Job, id: str, body: Body) -> AsyncIterator[Opened]:
    """Another model than the one that it was uploaded to may refuse it."""
    async with AsyncExitStack() as stack:
        with blaming("document_id", body):
            opening = job.documents.open(id, job.progress, job.end_turn)
            document = await stack.enter_async_context(opening)
        yield document
