"""OpenAI's /v1/embeddings."""

import base64
from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Response
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from kvfork.server.errors import Refusal, blaming
from kvfork.server.fields import Body, Label, Texts, as_rows
from kvfork.server.jobs import TheJob
from kvfork.server.workers import in_thread

router = APIRouter(tags=["OpenAI"])


class EmbeddingRequest(Body):
    model: str | None = None
    input: Texts
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: Annotated[int, Field(ge=1)] | None = None
    user: Label = None


class Embedding(BaseModel):
    object: Literal["embedding"] = "embedding"
    index: int
    embedding: list[float] | str


class Embeddings(BaseModel):
    object: Literal["list"] = "list"
    model: str
    data: list[Embedding]
    usage: dict[str, int]


@router.post("/v1/embeddings", response_model=Embeddings)
async def create_embeddings(job: TheJob, body: EmbeddingRequest) -> Response:
    """A vector of length 1 for one text, or for each of a list."""
    job.service.check_model(body.model)
    texts, info = as_rows("input", body.input), await in_thread(job.model.info)
    if not ((pooling := job.service.defaults.pooling) or info.pooling):
        raise Refusal(
            "model: its files name no pooling that is implemented here; serve an embedding "
            "model, or start the server with --pooling mean or --pooling last",
            "model",
        )
    if (body.dimensions or 0) > info.hidden_size:
        message = (
            f"dimensions is {body.dimensions}, but the model's vectors have {info.hidden_size}"
        )
        raise Refusal(f"{message}; lower it, or leave it out", "dimensions")
    with blaming("input", body):
        vectors = await job.model.aio.embed(texts, pooling=pooling, progress=job.progress)

    def length(text: str | list[int]) -> int:
        if not isinstance(text, str):
            return len(text)
        return len(job.model.tokenize((info.instruction or "") + text)) + info.closing_tokens

    def reply() -> Embeddings:
        tokens = sum(map(length, texts))
        return Embeddings(
            model=job.service.name,
            data=[Embedding(index=i, embedding=_spelled(x, body)) for i, x in enumerate(vectors)],
            usage={"prompt_tokens": tokens, "total_tokens": tokens},
        )

    return await job.reply(reply)


def _spelled(vector: NDArray[np.float32], body: EmbeddingRequest) -> Any:
    if body.dimensions not in (None, len(vector)):
        vector = vector[: body.dimensions]
        vector = vector / (np.linalg.norm(vector) or 1)
    if body.encoding_format == "base64":
        return base64.b64encode(vector.astype("<f4").tobytes()).decode()
    return vector.tolist()
