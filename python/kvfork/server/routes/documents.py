"""Documents: read a text once, then ask it questions or have it choose."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated, Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, Field

import kvfork
from kvfork._document.catalogue.entries import Source
from kvfork.server.errors import blaming
from kvfork.server.fields import (
    STREAMS,
    Body,
    Count,
    Sampling,
    TemplateArgs,
    Text,
    Texts,
    TopCount,
    TopLogprobs,
    as_rows,
    check_reply_size,
)
from kvfork.server.jobs import Job, TheTenant, threaded
from kvfork.server.limits import MAX_NAME_CHARACTERS, MAX_ROWS

router = APIRouter(tags=["Documents"])

History = Annotated[
    list[Annotated[list[Text], Field(min_length=2, max_length=2)]],
    Field(description="Earlier [question, answer] pairs.", fail_fast=True),
]


class ReadRequest(Body):
    text: Text
    instructions: str | None = None
    name: Annotated[str, Field(max_length=MAX_NAME_CHARACTERS)] | None = None
    chat_template_kwargs: TemplateArgs = None
    thinking: bool = False
    stream: bool = False


class Reading(BaseModel):
    object: Literal["document.progress"] = "document.progress"
    done: int
    total: int


class DocumentSummary(BaseModel):
    object: Literal["document"] = "document"
    id: str
    name: str | None
    preview: str
    tokens: int
    created: int


class ReadDocument(DocumentSummary):
    cached_tokens: int


class WholeDocument(DocumentSummary):
    text: str | list[int]
    instructions: str | None
    chat_template_kwargs: dict[str, Any]
    thinking: bool


class DocumentList(BaseModel):
    object: Literal["list"] = "list"
    data: list[DocumentSummary]


class Deletion(BaseModel):
    id: str
    deleted: bool = True


class AskRequest(Sampling):
    questions: Texts
    history: History | None = None
    max_new_tokens: Count = 256
    min_new_tokens: Count = 0
    top_logprobs: TopCount = 0
    json_schema: dict[str, Any] | None = None


class Written(BaseModel, from_attributes=True):
    text: str
    token_ids: list[int]
    logprobs: list[float]
    top_logprobs: TopLogprobs


class Generation(Written):
    finish_reason: str
    prompt_tokens: int
    cached_tokens: int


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


@router.post("/v1/documents", response_model=ReadDocument, responses=STREAMS)
@threaded
def read_document(job: Job, body: ReadRequest) -> BaseModel | None:
    """Reads a text and keeps it. With `stream`, reports of progress come before the document."""

    def report(done: int, total: int) -> None:
        job.send(Reading(done=done, total=total))

    source = Source(body.text, body.instructions, body.chat_template_kwargs or {}, body.thinking)
    with blaming("text", body, template_args="chat_template_kwargs"):
        progress = report if body.stream else job.progress
        entry, cached = job.documents.add(source, body.name, progress, job.progress)
    document = ReadDocument(**vars(entry), cached_tokens=cached)
    if not body.stream:
        return document
    job.send(document)
    return None


@router.get("/v1/documents")
async def list_documents(tenant: TheTenant) -> DocumentList:
    """The newest first."""
    entries = await tenant.look_up(tenant.documents.entries)
    return DocumentList(data=[DocumentSummary(**vars(entry)) for entry in entries])


@router.get("/v1/documents/{document_id}")
async def get_document(document_id: str, tenant: TheTenant) -> WholeDocument:
    documents = tenant.documents
    entry, source = await tenant.look_up(
        lambda: (documents.entry(document_id), documents.source(document_id))
    )
    return WholeDocument(
        **vars(entry),
        text=source.text,
        instructions=source.instructions,
        chat_template_kwargs=source.template_args,
        thinking=bool(source.thinking),
    )


@router.delete("/v1/documents/{document_id}", response_model=Deletion)
@threaded
def delete_document(job: Job, document_id: str) -> Deletion:
    """Forgets a document, in the store too. Questions in flight run to their end."""
    job.documents.remove(document_id)
    return Deletion(id=document_id)


@router.post("/v1/documents/{document_id}/ask", response_model=Answers, responses=STREAMS)
@threaded
def ask(job: Job, document_id: str, body: AskRequest) -> Answers | None:
    """Answers one question, or each of a list. No question sees another."""
    questions = as_rows("questions", body.questions, body.n)
    most = min(body.max_new_tokens, job.model.context_length)
    check_reply_size("max_new_tokens", len(questions) * body.n * most, body.top_logprobs)
    own = {"history", "max_new_tokens", "min_new_tokens", "top_logprobs", "json_schema"}
    settings = body.settings() | {name: getattr(body, name) for name in own}
    answers = []
    with blaming("questions", body), _open(job, document_id, body) as document:
        deltas = document.ask(questions, stream=True, progress=job.progress, **settings)
        if body.stream:
            job.begin_stream()
        for delta in job.measured(deltas):
            if body.stream:
                job.send(Delta.model_validate(delta))
            elif delta.result is not None:
                result = dict(Generation.model_validate(delta.result))
                answers.append(Answer(index=delta.index, sample=delta.sample, **result))
    return None if body.stream else Answers(data=sorted(answers, key=lambda a: (a.index, a.sample)))


@router.post("/v1/documents/{document_id}/choose", response_model=Choices)
@threaded
def choose(job: Job, document_id: str, body: ChooseRequest) -> Choices:
    """Scores each option as the answer to one question, or to each of a list."""
    questions = as_rows("questions", body.questions, len(body.options))
    history: Any = body.history
    with blaming("questions", body), _open(job, document_id, body) as document:
        choices = document.choose(questions, body.options, history=history, progress=job.progress)
    return Choices(data=choices)


@contextmanager
def _open(job: Job, id: str, body: Body) -> Iterator[kvfork.Document]:
    """Another model than the one that it was uploaded to may refuse it."""
    with ExitStack() as stack:
        with blaming("document_id", body):
            document = stack.enter_context(job.documents.open(id, job.progress, job.progress))
        yield document
