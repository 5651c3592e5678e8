"""The page's files. Each has a route of its own, so that no request can name a file."""

from collections.abc import Awaitable, Callable
from importlib import resources

from fastapi import APIRouter, Response

FILES = {
    "/": ("index.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
    "/api.js": ("api.js", "text/javascript"),
    "/icon.svg": ("icon.svg", "image/svg+xml"),
}


def _serving(name: str, media_type: str) -> Callable[[], Awaitable[Response]]:
    content = (resources.files("kvfork.server") / "page" / name).read_bytes()

    async def serve() -> Response:
        return Response(content, media_type=media_type)

    return serve


router = APIRouter(include_in_schema=False)
for _path, _file in FILES.items():
    router.get(_path)(_serving(*_file))
