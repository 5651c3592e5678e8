"""OpenAI's /v1/responses. Nothing is stored, so each request has its whole conversation."""

from fastapi import APIRouter, Response

from kvfork.server.fields import STREAMS
from kvfork.server.jobs import TheJob
from kvfork.server.routes.conversation import next_turn
from kvfork.server.routes.openai import RENAMED
from kvfork.server.routes.response_input import ResponseRequest
from kvfork.server.routes.response_output import Events, ResponseObject, ResponseWriter
from kvfork.server.workers import in_thread

router = APIRouter(tags=["OpenAI"])

_FIELDS = RENAMED | {
    "messages": "input",
    "max_new_tokens": "max_output_tokens",
    "json_schema": "text.format",
    "reasoning_effort": "reasoning.effort",
    "verbosity": "text.verbosity",
}


@router.post("/v1/responses", response_model=ResponseObject, responses=STREAMS)
async def create_response(job: TheJob, body: ResponseRequest) -> Response:
    """Writes the assistant's next turn. `model` may be the id of a document."""
    writer = await in_thread(ResponseWriter, job.model, body.model or job.service.name, body)
    job.failure_event = writer.failure_event

    async def tell(events: Events) -> None:
        for event in await in_thread(list, events):
            if body.stream:
                await job.send(event.model_copy)

    async with next_turn(job, body, _FIELDS) as deltas:
        await tell(writer.begin())
        async for delta in job.measured(deltas):
            if new := delta if body.stream else delta.result:
                await tell(writer.add(new))
            if delta.result:
                await tell(writer.end(delta.result))
    if body.stream:
        return job.end_stream(writer.last_event())
    return await job.reply(writer.response.model_copy)
