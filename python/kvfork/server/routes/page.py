"""The page's files. Each has a route of its own, so that no request can name a file."""

from collections.abc import Awaitable, Callable
from importlib import resources
from pathlib import PurePath

from fastapi import APIRouter, Response

_FOLDER = resources.files("kvfork.server") / "page"
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}

FILES = {
    "/" + file.name.removesuffix("index.html"): (file.name, media_type)
    for file in _FOLDER.iterdir()
    if (media_type := _MEDIA_TYPES.get(PurePath(file.name).suffix))
}


def _serving(name: str, media_type: str) -> Callable[[], Awaitable[Response]]:
    content = (_FOLDER / name).read_bytes()

    async def serve() -> Response:
        return Response(content, media_type=media_type)

    return serve


router = APIRouter(include_in_schema=False)
for _path, _file in FILES.items():
    router.get(_path)(_serving(*_file))
