"""What the routes' schemas share. They check types and sizes; the library knows the ranges."""

import json
from typing import Annotated, Any, ClassVar, Literal, TypeAlias, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from kvfork.server.errors import check_limit
from kvfork.server.limits import (
    MAX_NAME_CHARACTERS,
    MAX_REPLY_TOKENS,
    MAX_ROWS,
    MAX_SAMPLES,
    MAX_STOP_CHARACTERS,
    MAX_STOPS,
    MAX_TEMPLATE_ARGS_CHARACTERS,
    MAX_TOP_LOGPROBS,
)

T = TypeVar("T")

STREAMS: dict[int | str, dict[str, Any]] = {200: {"content": {"text/event-stream": {}}}}
"""For the `responses` of a route that can stream."""


def one_of(forms: str) -> WrapValidator:
    """Gives a union one complaint, where pydantic has one for each of its members."""

    def validate(value: object, handler: ValidatorFunctionWrapHandler) -> object:
        try:
            return handler(value)
        except ValidationError:
            raise PydanticCustomError("form", "it must be {forms}", {"forms": forms}) from None

    return WrapValidator(validate)


def _check_template_args(arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        text = json.dumps(arguments, ensure_ascii=False, allow_nan=False)
        text.encode()
    except (ValueError, RecursionError):
        raise PydanticCustomError("data", "it is not plain JSON, or is nested too deeply") from None
    if len(text) > MAX_TEMPLATE_ARGS_CHARACTERS:
        most = f"{MAX_TEMPLATE_ARGS_CHARACTERS:,}"
        raise PydanticCustomError("size", "it may have {most} characters as JSON", {"most": most})
    if any(
        k.endswith("_token") and len(str(v)) > MAX_NAME_CHARACTERS for k, v in arguments.items()
    ):
        most = str(MAX_NAME_CHARACTERS)  # A template prints it in every turn.
        raise PydanticCustomError("size", "a token may have {most} characters", {"most": most})
    if "messages" in arguments:
        raise PydanticCustomError("messages", "it cannot set messages")
    return arguments


TemplateArgs: TypeAlias = Annotated[dict[str, Any], AfterValidator(_check_template_args)] | None
# A long list of the wrong kind would otherwise get a complaint for each of its items.
TokenIds: TypeAlias = Annotated[list[int], Field(fail_fast=True)]
Text: TypeAlias = Annotated[str | TokenIds, one_of("a string or a list of token ids")]
Texts: TypeAlias = Annotated[
    str
    | Annotated[TokenIds, Field(min_length=1)]
    | Annotated[list[str | TokenIds], Field(min_length=1, fail_fast=True)],
    one_of("a string, a list of token ids, or a list of one or more of those"),
]
TextOrList: TypeAlias = Annotated[
    Annotated[str, Tag("<text>")] | Annotated[list[T], Field(fail_fast=True), Tag("<list>")],
    Discriminator(
        lambda value: {str: "<text>", list: "<list>"}.get(type(value)),
        custom_error_type="form",
        custom_error_message="it must be a string or a list",
    ),
]
"""A complaint about an item names the item."""
_UNUSED = Field(exclude=True, description="It cannot change the answer, and is not kept.")
Unused: TypeAlias = Annotated[Any, _UNUSED]
Label: TypeAlias = Annotated[str | None, _UNUSED]
Name: TypeAlias = Annotated[str, Field(max_length=MAX_NAME_CHARACTERS)]
Count: TypeAlias = Annotated[int, Field(ge=0, lt=2**31)]
TopCount: TypeAlias = Annotated[int, Field(ge=0, le=MAX_TOP_LOGPROBS)]
Truncate: TypeAlias = Literal["left"] | None
TopLogprobs: TypeAlias = list[list[tuple[int, float]]]

_Stop: TypeAlias = Annotated[str, Field(min_length=1, max_length=MAX_STOP_CHARACTERS)]
_Stops: TypeAlias = Annotated[
    _Stop | Annotated[list[_Stop], Field(max_length=MAX_STOPS)],
    one_of(f"a string of 1 to {MAX_STOP_CHARACTERS} characters, or a list of up to {MAX_STOPS}"),
]


class Body(BaseModel):
    """Refuses what it does not know. A null is the same as leaving the field out."""

    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    asks_for_nothing: ClassVar[dict[str, list[object]]] = {}
    """Options that are not implemented, with the values at which that makes no difference."""

    @model_validator(mode="before")
    @classmethod
    def _drop_defaults(cls, given: object) -> object:
        if not isinstance(given, dict):
            return given
        idle = cls.asks_for_nothing
        return {name: v for name, v in given.items() if v not in [None, *idle.get(name, [])]}


class Sampling(Body):
    """The settings that OpenAI and the library spell alike, and the library's additions."""

    temperature: float | None = None
    top_k: Count | None = None
    top_p: float | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    logit_bias: dict[Annotated[str, Field(pattern=r"^[0-9]{1,9}$")], float] | None = None
    allow: TokenIds | None = None
    seed: Annotated[int, Field(ge=-(2**63), lt=2**64)] | None = None
    stop: _Stops | None = None
    ignore_eos: bool | None = None
    regex: str | None = None
    draft: bool | None = None
    n: Annotated[int, Field(ge=1, le=MAX_SAMPLES)] = 1
    stream: bool = False

    def settings(self) -> dict[str, Any]:
        """As the library's keywords."""
        names = Sampling.model_fields.keys() - {"stream"}
        settings = {name: value for name in names if (value := getattr(self, name)) is not None}
        if self.logit_bias is not None:
            settings["logit_bias"] = {int(token): bias for token, bias in self.logit_bias.items()}
        if self.seed is not None:
            settings["seed"] = self.seed % 2**64
        return settings


def as_rows(param: str, texts: Any, times: int = 1) -> list[str | list[int]]:
    """One text or many, as a list. Each is to be run `times` times."""
    rows = [texts] if isinstance(texts, str) or isinstance(texts[0], int) else texts
    check_limit(param, len(rows) * times, MAX_ROWS, "rows")
    return rows


def check_reply_size(param: str, tokens: int, top: int) -> None:
    what = "tokens and alternatives" if top else "tokens"
    check_limit(param, tokens * (1 + top), MAX_REPLY_TOKENS, what)
