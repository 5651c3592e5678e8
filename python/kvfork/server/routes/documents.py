"""Uploading, listing, replacing and deleting documents."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BaseModel, WrapValidator

import kvfork
from kvfork._document.catalogue.entries import Source
from kvfork._files.reading import read_with_doubts
from kvfork.server.documents import Waiting
from kvfork.server.errors import Refusal, blaming
from kvfork.server.fields import STREAMS, Body, Name, TemplateArgs, Text
from kvfork.server.forms import FileForm, parse_form
from kvfork.server.jobs import Job, TheJob, TheTenant, as_response
from kvfork.server.workers import in_thread

router = APIRouter(tags=["Documents"])

_OR_A_FILE = {
    "requestBody": {"content": {"multipart/form-data": {"schema": FileForm.model_json_schema()}}}
}


class ReadRequest(Body):
    text: Text
    instructions: str | None = None
    name: Name | None = None
    chat_template_kwargs: TemplateArgs = None
    thinking: bool = False
    stream: bool = False


# FastAPI gives a body that is not JSON as it came, and the gate lets in no such body but a form.
ReadRequestOrForm = Annotated[
    ReadRequest, WrapValidator(lambda body, check: body if isinstance(body, bytes) else check(body))
]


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
    warnings: list[str]


class WholeDocument(DocumentSummary):
    text: str | list[int]
    page_starts: list[int]
    instructions: str | None
    chat_template_kwargs: dict[str, Any]
    thinking: bool


class DocumentList(BaseModel):
    object: Literal["list"] = "list"
    data: list[DocumentSummary]


class Deletion(BaseModel):
    id: str
    deleted: bool = True


@router.post(
    "/v1/documents", response_model=ReadDocument, responses=STREAMS, openapi_extra=_OR_A_FILE
)
async def read_document(job: TheJob, request: Request, body: ReadRequestOrForm) -> Response:
    """Keeps a text or a file. With `stream`, reports of progress come before the document."""
    return await _put(job, request, body, None)


@router.put(
    "/v1/documents/{document_id}",
    response_model=ReadDocument,
    responses=STREAMS,
    openapi_extra=_OR_A_FILE,
)
async def replace_document(
    job: TheJob, request: Request, document_id: str, body: ReadRequestOrForm
) -> Response:
    """Puts another text or file under the same id, and erases the old text."""
    await in_thread(job.documents.entry, document_id)
    return await _put(job, request, body, document_id)


@router.get("/v1/documents", response_model=DocumentList)
async def list_documents(tenant: TheTenant) -> Response:
    """The newest first."""

    def listing() -> Response:
        entries = tenant.documents.entries()
        return as_response(DocumentList(data=[DocumentSummary(**vars(x)) for x in entries]))

    return await tenant.look_up(listing)


@router.get("/v1/documents/{document_id}", response_model=WholeDocument)
async def get_document(document_id: str, tenant: TheTenant) -> Response:
    def whole() -> Response:
        entry, source = tenant.documents.entry(document_id), tenant.documents.source(document_id)
        document = WholeDocument(
            **vars(entry),
            text=source.text,
            page_starts=list(source.page_starts),
            instructions=source.instructions,
            chat_template_kwargs=source.template_args,
            thinking=bool(source.thinking),
        )
        return as_response(document)

    return await tenant.look_up(whole)


@router.delete("/v1/documents/{document_id}")
async def delete_document(job: TheJob, document_id: str) -> Deletion:
    """Forgets a document, in the store too. Questions in flight run to their end."""
    await in_thread(job.documents.remove, document_id)
    return Deletion(id=document_id)


def _read_file(form: FileForm, filename: str) -> tuple[kvfork.FileText, list[str]]:
    def reworded(message: object) -> str:
        return str(message).replace("encoding=", "the field encoding")

    try:
        file, doubts = read_with_doubts(form.file, name=filename, encoding=form.encoding)
    except kvfork.InputError as error:  # Not by `blaming`, which would reword the file's name.
        raise Refusal(f"file: {reworded(error)}", "file") from None
    return file, list(map(reworded, doubts))


async def _put(job: Job, request: Request, given: ReadRequest | bytes, id: str | None) -> Response:
    body: ReadRequest | FileForm
    name: str | None
    waiting: Waiting
    if isinstance(given, bytes):
        kind, limit = request.headers["content-type"], job.service.limits.body_bytes
        body, filename = await in_thread(parse_form, kind, given, limit)
        file, warnings = await in_thread(_read_file, body, filename)
        source = Source(file.text, body.instructions, {}, body.thinking, file.page_starts)
        # A small file may hold a vast text, so the next one is not read while this one waits.
        name, field, waiting = body.name or file.name, "file", lambda: None
    else:
        body, warnings = given, []
        source = Source(
            body.text, body.instructions, body.chat_template_kwargs or {}, body.thinking
        )
        name, field, waiting = body.name, "text", job.end_turn

    with blaming(field, body, text=field, template_args="chat_template_kwargs"):
        async with job.sending() as send:

            def report(done: int, total: int) -> None:
                job.end_turn()
                if body.stream:
                    send(Reading(done=done, total=total))

            entry, cached = await job.documents.put(id, source, name, report, waiting)
    fields = vars(entry) | {"cached_tokens": cached, "warnings": warnings}
    if not body.stream:
        return await job.reply(ReadDocument.model_validate, fields)
    await job.send(ReadDocument.model_validate, fields)
    return job.end_stream()
