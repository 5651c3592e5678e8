"""One call of `generate` with `num_beams`."""

from collections.abc import Callable, Mapping
from typing import Any

from kvfork import _native
from kvfork._generation.sample import Sample, refused
from kvfork._generation.settings import CallSettings, RowSettings
from kvfork._input.arguments import as_count, as_number
from kvfork._input.rows import Rows
from kvfork._prefix.prompts import Prompt
from kvfork._runtime.engine import Engine
from kvfork._runtime.work import Work, result_of
from kvfork._text.incremental import Detokenizer, StopScanner
from kvfork.errors import Error, InputError
from kvfork.results import Generation


def as_beams(num_beams: object, length_penalty: object, stream: object) -> tuple[int, float]:
    beams = 1 if num_beams is None else as_count("num_beams", num_beams, 1, _native.MAX_BEAMS)
    penalty = 1.0 if length_penalty is None else as_number("length_penalty", length_penalty)
    if beams == 1 and penalty != 1:
        raise InputError("length_penalty compares beams; give num_beams too, or leave it out")
    if beams > 1 and stream:
        raise InputError("no beam is known to be the best before the end; leave stream out")
    return beams, penalty


def beam_search(
    engine: Engine,
    rows: Rows,
    given: Mapping[str, Any],
    beams: int,
    length_penalty: float,
    prompt_of: Callable[[int, RowSettings], Prompt],
) -> Work[Any]:
    rows = rows.with_options(errors=given.get("errors", "raise"))
    settings = CallSettings(given, rows)

    def request_for(prompt: Prompt, own: RowSettings) -> _native.BeamRequest:
        _check(engine, own, beams)
        start = prompt.document_tokens
        row = _native.GenerationRequest(prompt.native(), penalty_start=start, **own.native)
        engine.native.check(request := _native.BeamRequest(row, beams, length_penalty))
        return request

    def plan(row: int) -> tuple[Prompt, RowSettings, _native.BeamRequest]:
        prompt = prompt_of(row, own := settings.of_row(row))
        return prompt, own, request_for(prompt, own)

    if settings.of_all:  # A bad setting is the call's fault, not a row's.
        request_for(Prompt([0]), settings.of_all)
    planned = rows.try_map(plan)
    with engine.working(settings.progress, "Generating") as bar:
        requests = [each[2] for each in planned if not isinstance(each, Error)]
        pending = engine.native.start_beam_search(requests)
        answers = iter((yield from result_of(engine.native, pending, bar)))

    def gather(row: int) -> list[Generation | None]:
        if isinstance(started := planned[row], Error):
            raise started
        prompt, own, _ = started
        (found := next(answers)).raise_error()
        return [_generation(engine, prompt, own, beam) for beam in found.best[: own.n or 1]]

    results = []
    for row, best in enumerate(rows.try_map(gather)):
        n = settings.samples_of_row(row)
        listed = [refused(row, 0, best).result] * (n or 1) if isinstance(best, Error) else best
        results.append(listed[0] if n is None else listed)
    return rows.shape(results)


def _check(engine: Engine, settings: RowSettings, beams: int) -> None:
    if (settings.n or 1) > beams:
        raise InputError(f"n is {settings.n}, but there are {beams} beams; raise num_beams")
    if settings.grammar or settings.stop or settings.stop_token_ids:
        name = "stop" if settings.stop else "stop_token_ids"
        name = settings.grammar.setting if settings.grammar else name
        raise InputError(f"beam search does not take {name}; leave out that or num_beams")
    if engine.info.stop_strings and not settings.native.get("ignore_eos"):
        raise InputError(
            "this model's generation_config.json has stop_strings, which beam search does not "
            "take; pass ignore_eos=True, or leave out num_beams"
        )


def _generation(
    engine: Engine, prompt: Prompt, settings: RowSettings, beam: _native.Generation
) -> Generation | None:
    ends = frozenset(() if settings.native.get("ignore_eos") else engine.info.end_tokens)
    text = Detokenizer(engine.tokenizer, at_start=False) if engine.tokenizer.available else None
    return Sample(0, 0, prompt, text, StopScanner(()), ends, None).add(beam).result
