"""The model, and its tokenizer under the paths that evaluation harnesses probe."""

from contextlib import suppress
from functools import partial
from typing import Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

import kvfork
from kvfork._document.catalogue.entries import Entry
from kvfork.server.errors import blaming
from kvfork.server.fields import Body, TokenIds
from kvfork.server.jobs import Service, TheJob, TheService, TheTenant

router = APIRouter(tags=["Model"])


class ModelCard(BaseModel):
    id: str
    object: Literal["model"] = "model"
    created: int
    owned_by: str = "kvfork"
    context_length: int
    name: str | None = Field(default=None, description="A document's label.")


class ModelList(BaseModel):
    object: Literal["list"] = "list"
    data: list[ModelCard]


class TokenizerInfo(BaseModel):
    bos_token: str | None = None
    eos_token: str | None = None


class TokenizeRequest(Body):
    model: str | None = None
    prompt: str
    add_special_tokens: bool = True
    special_tokens: bool = True  # Harnesses find the end token's id by tokenising its spelling.


class Tokens(BaseModel):
    tokens: list[int]


class DetokenizeRequest(Body):
    model: str | None = None
    tokens: TokenIds


class Prompt(BaseModel):
    prompt: str


@router.get("/v1/models")
async def list_models(service: TheService, tenant: TheTenant) -> ModelList:
    """The model, and then the owner's documents, which the chat routes take as models too."""
    entries = await tenant.look_up(tenant.documents.entries)
    return ModelList(data=[_card(service, tenant.model, entry) for entry in [None, *entries]])


@router.get("/v1/models/{model:path}")
async def get_model(model: str, service: TheService, tenant: TheTenant) -> ModelCard:
    if service.names_a_document(model):
        entry = await tenant.look_up(partial(tenant.documents.entry, model))
        return _card(service, tenant.model, entry)
    service.check_model(model)
    return _card(service, tenant.model, None)


@router.get("/tokenizer_info")
async def tokenizer_info(tenant: TheTenant) -> TokenizerInfo:
    """The tokens that the tokenizer names, with which a harness starts an empty context."""
    model = tenant.model
    named = {"bos_token": model.bos_token_id, "eos_token": model.eos_token_id}
    with suppress(kvfork.InputError):  # The model has no tokenizer.
        return TokenizerInfo(
            **{name: model.detokenize([i]) or None for name, i in named.items() if i is not None}
        )
    return TokenizerInfo()


@router.post("/tokenize", response_model=Tokens)
async def tokenize(job: TheJob, body: TokenizeRequest) -> Response:
    """`add_special_tokens` adds the tokenizer's BOS. `special_tokens` reads their spellings."""
    job.service.check_model(body.model)
    bos = None if body.add_special_tokens else False
    encode = partial(job.model.tokenize, bos=bos, special_tokens=body.special_tokens)
    with blaming("prompt", body):
        return await job.reply(lambda: Tokens(tokens=encode(body.prompt)))


@router.post("/detokenize", response_model=Prompt)
async def detokenize(job: TheJob, body: DetokenizeRequest) -> Response:
    job.service.check_model(body.model)
    with blaming("tokens", body):
        return await job.reply(lambda: Prompt(prompt=job.model.detokenize(body.tokens)))


def _card(service: Service, model: kvfork.Model, document: Entry | None) -> ModelCard:
    card = partial(ModelCard, context_length=model.context_length)
    if document is None:
        return card(id=service.name, created=service.started)
    return card(id=document.id, created=document.created, name=document.name)
