"""Every refusal, in OpenAI's shape."""

import json
import logging
import re
import traceback
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from pydantic import BaseModel
from starlette.responses import Response

import kvfork
from kvfork._document.catalogue.database import NoRoom

log = logging.getLogger("kvfork.server")

_KINDS = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
# Fields that the library never names so, though its messages have the words.
_PLAIN_WORDS = {"model", "text", "reasoning"}
_HEADERS = {
    401: {"WWW-Authenticate": "Bearer"},
    429: {"Retry-After": "1"},
    # OpenAI's clients obey this. The same request would meet the same fault, after the same work.
    500: {"X-Should-Retry": "false"},
    507: {"X-Should-Retry": "false"},
}


class Problem(BaseModel):
    message: str
    type: str
    param: str | None
    code: str | None


class ErrorReply(BaseModel):
    error: Problem


class Refusal(Exception):
    """OpenAI's clients retry 408, 409, 429 and 5xx, so bad input has none of those."""

    def __init__(
        self, message: str, param: str | None = None, *, status: int = 400, code: str | None = None
    ) -> None:
        self.message, self.param, self.status, self.code = message, param, status, code

    @property
    def problem(self) -> dict[str, str | None]:
        status = self.status
        kind = "server_error" if status >= 500 else _KINDS.get(status, "invalid_request_error")
        return {"message": self.message, "type": kind, "param": self.param, "code": self.code}

    @property
    def json(self) -> str:
        """Written as ASCII, as the message may quote a lone surrogate."""
        return json.dumps({"error": self.problem})

    def response(self, headers: Mapping[str, str] | None = None) -> Response:
        headers = headers or _HEADERS.get(self.status)
        return Response(self.json, self.status, headers, "application/json")


def check_limit(param: str, count: int, limit: int, what: str) -> None:
    if count > limit:
        message = f"{param} asks for {count:,} {what}, but a request may have {limit:,}; split it"
        raise Refusal(message, param, code="limit_exceeded")


def too_long(param: str, detail: str) -> Refusal:
    """litellm knows an overflow by these words, and LangChain by the code in the message."""
    code = "context_length_exceeded"
    message = f"{param}: the input is longer than the model's context length ({code}): {detail}"
    return Refusal(message, param, code=code)


@contextmanager
def blaming(text: str, body: BaseModel, /, **renamed: str) -> Iterator[None]:
    """Turns the library's errors into refusals that name a field of `body`.

    That is the first field that the message mentions, or else the one that holds the `text`.
    `renamed` maps the library's keywords to the route's.
    """
    try:
        yield
    except Refusal as refusal:
        refusal.param = refusal.param and renamed.get(refusal.param, refusal.param)
        raise
    except kvfork.OutOfMemory as error:
        raise Refusal(f"{text}: {error}", text, status=413, code="out_of_memory") from None
    except kvfork.InputError as error:
        message = _in_fields(str(error), body, renamed)
        if isinstance(error, kvfork.ContextOverflow):
            raise too_long(text, message) from None
        nested = {name for name in renamed.values() if "." in name}
        given = (body.model_fields_set - (_PLAIN_WORDS - {text})) | nested
        words = (word + s for word in re.findall(r"\w+(?:\.\w+)?", message) for s in ("", "s"))
        param = next((word for word in words if word in given), text)
        named = message if message.startswith(param) else f"{param}: {message}"
        raise Refusal(named, param) from None


def _in_fields(message: str, body: BaseModel, renamed: Mapping[str, str]) -> str:
    """Rewords the library's advice for a request, and drops what the route cannot follow."""
    message = message.replace("some text or a prefix", "some text")
    if "bos" not in type(body).model_fields:
        message = message.replace(", or set bos=True", "")
    # After "the", a keyword is a plain word.
    message = re.sub(r"(?<!the )\b\w+", lambda word: renamed.get(word[0], word[0]), message)
    message = re.sub(r'(\w+)=("\w+"|True)', lambda m: f'"{m[1]}": {m[2].lower()}', message)
    message = message.replace("a context_length", "a --context-length")
    return re.sub(r"(\w+)=(?=$|\. )", r'"\1"', message)


def of_invalid_body(faults: Sequence[Mapping[str, Any]]) -> Refusal:
    """The first of pydantic's complaints."""
    fault = faults[0]
    # A union's tags, which are written like <list>, are no part of the request.
    path = [part for part in fault["loc"][1:] if not re.fullmatch(r"<\w+>", str(part))]
    path = path or fault["loc"][1:]
    if fault["type"] == "json_invalid":
        return Refusal(f"the body is not JSON: {fault['ctx']['error']} at character {path[0]}")
    if not path:
        return Refusal("the body must be a JSON object")
    param = "".join(f"[{p}]" if isinstance(p, int) else f".{p}" for p in path)[1:200]
    if fault["type"] == "extra_forbidden":
        message = f"{param} is not an option that this server implements; leave it out"
        return Refusal(message, param, code="unsupported_parameter")
    given = fault["input"]
    value = f" is {json.dumps(given)[:30]}" if isinstance(given, int | float) else ""
    return Refusal(f"{param}{value}: {fault['msg']}", param)


def of_failure(error: Exception) -> Refusal:
    """Logs a fault of the server's own, but not its message, which may quote a prompt."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, NoRoom):
        return Refusal(str(error), status=507, code="store_full")
    where = "".join(traceback.format_tb(error.__traceback__))
    log.error("%s in a request:\n%s", type(error).__name__, where)
    if isinstance(error, kvfork.Error):
        return Refusal(str(error), status=500)
    return Refusal(f"the server failed with {type(error).__name__}; its log says where", status=500)
