"""Wires the parts into one ASGI application."""

import time

from fastapi import Depends, FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.security import HTTPBearer
from starlette.exceptions import HTTPException

import kvfork
from kvfork._document.catalogue.catalogue import Catalogue
from kvfork.server.access import Access
from kvfork.server.defaults import Defaults
from kvfork.server.errors import ErrorReply, Refusal, of_invalid_body
from kvfork.server.gate import Gate
from kvfork.server.jobs import Service
from kvfork.server.limits import Limits
from kvfork.server.metrics import Metrics
from kvfork.server.routes import (
    chat,
    completions,
    documents,
    embeddings,
    models,
    operations,
    page,
    questions,
    responses,
    scoring,
)
from kvfork.server.tenants import make_tenants, settle_owners
from kvfork.server.tokens import TokenNames
from kvfork.server.workers import Workers


def create_app(
    model: kvfork.Model,
    name: str,
    access: Access,
    limits: Limits,
    workers: Workers,
    defaults: Defaults | None = None,
) -> FastAPI:
    catalogue = Catalogue(model.store.folder if model.store else None, model.store_limit)
    notices = settle_owners(model.store, catalogue, access) if model.store else []
    tenants = make_tenants(model, catalogue, access, limits)
    metrics = Metrics(model, catalogue, tenants)
    app = FastAPI(
        title="kvfork",
        version=kvfork.__version__,
        # FastAPI's own pages load their scripts from other sites.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        # Only for the schema: the gate checks the key.
        dependencies=[Depends(HTTPBearer(auto_error=False))],
        responses={"4XX": {"model": ErrorReply, "description": "The request is refused."}},
        exception_handlers={RequestValidationError: _invalid_body, HTTPException: _http_error},
    )
    app.state.notices = notices
    app.state.service = Service(
        name, int(time.time()), limits, defaults or Defaults(), metrics, TokenNames(model)
    )
    openai = (completions, chat, responses, embeddings)
    for routes in (*openai, documents, questions, scoring, models, operations, page):
        app.include_router(routes.router)
    app.add_middleware(Gate, access, tenants, limits, metrics, workers)
    return app


async def _invalid_body(request: Request, error: RequestValidationError) -> Response:
    return of_invalid_body(error.errors()).response()


async def _http_error(request: Request, error: HTTPException) -> Response:
    message = "the body is not JSON in UTF-8, or is nested too deeply"
    if error.status_code != 400:
        message = f"there is no route {request.method} {request.scope['path'][:100]!r}"
        message += "; /openapi.json lists them"
    return Refusal(message, status=error.status_code).response(error.headers)
