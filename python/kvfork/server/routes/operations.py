"""For operators and their monitors."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import PlainTextResponse

from kvfork.server.jobs import TheService, TheTenant

router = APIRouter(tags=["Operations"])


@router.get("/health", openapi_extra={"security": []})
async def health() -> dict[str, str]:
    """Answers once the model is loaded, and needs no key."""
    return {"status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse)
async def metrics(service: TheService, tenant: TheTenant) -> Response:
    """In Prometheus's text format."""
    figures = await tenant.look_up(lambda: generate_latest(service.metrics.registry))
    return Response(figures, media_type=CONTENT_TYPE_LATEST)
