"""For operators and their monitors."""

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.responses import PlainTextResponse

from kvfork.server.jobs import TheService

router = APIRouter(tags=["Operations"])


@router.get("/health", openapi_extra={"security": []})
async def health() -> dict[str, str]:
    """Answers once the model is loaded, and needs no key."""
    return {"status": "ok"}


# Not async, so that FastAPI gives it a thread: the engine's figures may wait for a step to end.
@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: TheService) -> Response:
    """In Prometheus's text format."""
    return Response(generate_latest(service.metrics.registry), media_type=CONTENT_TYPE_LATEST)
