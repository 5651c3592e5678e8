"""One call of generate, chat or ask: check every row, start them all, and read the stream."""

import threading
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import closing
from copy import copy
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

from kvfork import _native
from kvfork._generation.form import Form
from kvfork._generation.grammar import Grammar
from kvfork._generation.guide import Guide
from kvfork._generation.replies import Replies
from kvfork._generation.sample import Sample, refused
from kvfork._generation.settings import CallSettings, RowSettings
from kvfork._input.arguments import as_flag, check_ids
from kvfork._input.memory import ALTERNATIVE_BYTES, Reservation
from kvfork._input.rows import Rows
from kvfork._prefix.prompts import Prompt
from kvfork._runtime.engine import Engine
from kvfork._runtime.work import Streaming, Wait, Work
from kvfork._text.incremental import Detokenizer, StopScanner
from kvfork.results import Delta, Generation, Source

_Items: TypeAlias = Generator[Wait | Delta, None, None]

# How long to sleep when there is no news: briefly where there are signals or progress to see to.
_WATCHFUL_SECONDS = 0.1
_IDLE_SECONDS = 60.0

# What a sample takes before it has made anything, and then for each token of its prompt.
_SAMPLE_BYTES = 1500
_PROMPT_TOKEN_BYTES = 8
_FEWER_SAMPLES = "lower n, or give fewer rows in each call"


class Call:
    def __init__(
        self,
        engine: Engine,
        rows: Rows,
        settings: Mapping[str, Any],
        *,
        stream: bool,
        stops: tuple[str, ...] = (),
        new_turn: bool = False,
        starts: Sequence[str] = (),
        sources_of: Callable[[int, str], list[Source]] | None = None,
        replies: Replies | None = None,
    ) -> None:
        """`stops` are added to every row's, and with `new_turn` the output is a text of its own.

        `starts` has, for each row, the end of its prompt that begins its text. None of the three
        applies to a row with a grammar, whose text must stay just as it was matched.
        """
        self._engine = engine
        self._rows = rows.with_options(errors=settings.get("errors", "raise"))
        self._settings = CallSettings(settings, rows)
        self._streaming = as_flag("stream", stream)
        self._memory = Reservation()
        self._stops = stops
        self._new_turn = new_turn
        self._starts = starts
        self._sources_of = sources_of
        self._replies = replies
        self._forms: Mapping[int, Form] = {}
        self._end_tokens = frozenset(engine.info.end_tokens)
        self._guides: dict[tuple[Grammar, bool], Guide] = {}  # At their start, to be copied.
        self._requests: list[_native.GenerationRequest] = []
        # By request number, until they end, with the most tokens that each may make.
        self._running: dict[int, tuple[Sample, int]] = {}
        self._most_tokens = 0  # That all the samples may yet come to.
        self._refusals: list[Delta] = []

        shared = self._settings.of_all
        if shared and not (rows.single and self._rows.errors == "raise"):
            # A bad setting is the call's fault, not a row's.
            self._engine.native.check(
                _native.GenerationRequest(_native.Prompt([0]), **shared.native)
            )
            self._guide(shared)
        samples = sum(self._settings.samples_of_row(row) or 1 for row in range(len(self._rows)))
        self._memory.take(f"{samples:,} samples", samples * _SAMPLE_BYTES, _FEWER_SAMPLES)

    def schemas(self) -> dict[int, Grammar]:
        """By row, for those that have a sound `json_schema`."""
        found = {}

        def look(row: int) -> None:
            settings = self._settings.of_row(row)
            if settings.grammar and settings.grammar.setting == "json_schema":
                self._guide(settings)
                found[row] = settings.grammar

        self._rows.try_map(look)
        return found

    def run(
        self,
        prompt_of: Callable[[int, RowSettings], Prompt],
        forms: Mapping[int, Form] | None = None,
    ) -> Work[Any]:
        """The rows' results in the shape that the caller gave them, or a stream of deltas."""
        self._forms = forms or {}
        for row, error in enumerate(self._rows.try_map(partial(self._add, prompt_of))):
            if error is not None:
                samples = range(self._settings.samples_of_row(row) or 1)
                self._refusals += [refused(row, number, error) for number in samples]
        requests, self._requests = self._requests, []
        # Only the generator holds the native stream, so dropping it unread cancels the rows too.
        deltas = self._deltas(self._engine.native.start(requests))
        return Streaming(deltas) if self._streaming else (yield from self._collect(deltas))

    def _add(self, prompt_of: Callable[[int, RowSettings], Prompt], row: int) -> None:
        settings, tokenizer = self._settings.of_row(row), self._engine.tokenizer
        if form := self._forms.get(row):
            native = settings.native | {"max_new_tokens": form.most_tokens(settings.max_new_tokens)}
            settings = replace(settings, grammar=form.grammar, native=native)
        prompt = prompt_of(row, settings)
        if settings.stop:
            tokenizer.require()
        stop_tokens = sorted(settings.stop_token_ids)
        check_ids("stop_token_ids", stop_tokens, self._engine.info.vocab_size)
        native_prompt = prompt.native()
        ignore_eos = settings.native.get("ignore_eos")
        end_tokens = frozenset() if ignore_eos else self._end_tokens
        replies, is_bound = self._replies, settings.grammar is not None
        guide = self._guide(settings)
        shape = replies.shape(row, prompt, settings.grammar) if replies and not form else None
        if replies and shape:
            guide = replies.guide(
                shape, lambda whole: self._guide(replace(settings, grammar=whole))
            )
        model_stops = [] if ignore_eos else self._engine.info.stop_strings
        stops = () if is_bound else (*settings.stop, *self._stops, *model_stops)
        start = self._starts[row] if self._starts and not is_bound else ""
        start = form.before if form else start
        at_start = self._new_turn and not (is_bound or start)
        for number in range(settings.n or 1):
            request = _native.GenerationRequest(
                native_prompt,
                sample=number,
                penalty_start=prompt.document_tokens,
                mask=guide.first_mask if guide else None,
                in_parts=self._streaming or bool(stops or stop_tokens),
                # A ban would change the arguments of a call.
                stop_tokens=[] if shape and shape.may_call else stop_tokens,
                **settings.native,
            )
            if number == 0:
                self._engine.native.check(request)
                self._make_room(prompt, settings)
            text = Detokenizer(tokenizer, at_start=at_start) if tokenizer.available else None
            scanner = StopScanner(stops)
            reader = replies.reader(shape, prompt, number) if replies and shape else None
            sample = Sample(
                row,
                number,
                prompt,
                text,
                scanner,
                end_tokens,
                copy(guide),
                start,
                form,
                reader,
                settings.stop_token_ids,
            )
            self._running[len(self._requests)] = sample, settings.max_new_tokens
            self._most_tokens += settings.max_new_tokens
            self._requests.append(request)

    def _make_room(self, prompt: Prompt, settings: RowSettings) -> None:
        if settings.n:
            copies = settings.n * len(prompt.token_ids) * _PROMPT_TOKEN_BYTES
            self._memory.take("the samples' prompts", copies, _FEWER_SAMPLES)
        if top := settings.native.get("top_logprobs", 0):
            # Rows often end early, so only each by itself must have room for its most.
            count = top * min(settings.max_new_tokens, self._engine.info.context_length)
            way_out = "lower top_logprobs or max_new_tokens"
            Reservation().take(f"{count:,} alternatives", count * ALTERNATIVE_BYTES, way_out)

    def _guide(self, settings: RowSettings) -> Guide | None:
        if settings.grammar is None:
            return None
        key = settings.grammar, bool(settings.native.get("ignore_eos"))
        if key not in self._guides:
            self._guides[key] = Guide(self._engine.vocabulary, key[0], ignore_eos=key[1])
        return self._guides[key]

    def _deltas(self, native: _native.GenerationStream) -> _Items:
        def report() -> None:
            if bar.enabled:
                read, to_read = native.progress
                made = native.generated_tokens  # With any past a stop string.
                bar.update(read + made, to_read + max(made, self._most_tokens))

        def has_news() -> bool:
            report()
            return native.ready

        try:
            with self._engine.working(self._settings.progress, "Generating") as bar:
                yield from self._refusals
                news = Wait(self._engine.native, has_news)
                while self._running:
                    yield news
                    is_watchful = (
                        bar.enabled or threading.current_thread() is threading.main_thread()
                    )
                    for part in native.poll(_WATCHFUL_SECONDS if is_watchful else _IDLE_SECONDS):
                        if part.row not in self._running:
                            continue
                        delta = self._advance(native, part)
                        if self._streaming:
                            bar.close()  # The caller may be printing the text.
                        if delta.token_ids or delta.text or delta.result:
                            yield delta
                    report()
        finally:
            native.cancel()

    def _advance(self, native: _native.GenerationStream, part: _native.Generation) -> Delta:
        sample, limit = self._running[part.row]
        if (mask := sample.mask_after(part)) is not None:
            native.guide(part.row, mask)
        delta = sample.add(part)
        if delta.result is not None:
            self._most_tokens -= limit - len(sample)
            del self._running[part.row]
            if part.finish_reason is None:
                native.cancel_row(part.row)
            if delta.result.error is not None:
                self._rows.fail(delta.index, delta.result.error)
            elif self._sources_of:
                sources = self._sources_of(delta.index, delta.result.text)
                return replace(delta, result=replace(delta.result, sources=sources))
        return delta

    def _collect(self, items: _Items) -> Work[Any]:
        ended = {}
        with closing(items):
            for item in items:
                if isinstance(item, Wait):
                    yield item
                elif item.result:
                    ended[item.index, item.sample] = item.result
        results: list[Generation | list[Generation]] = []
        for row in range(len(self._rows)):
            n = self._settings.samples_of_row(row)
            results.append(ended[row, 0] if n is None else [ended[row, i] for i in range(n)])
        return self._rows.shape(results)
