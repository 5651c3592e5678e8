"""One sample of one row, from the engine's tokens to text and a result."""

from collections.abc import Set
from dataclasses import InitVar, dataclass, replace

from kvfork import _native
from kvfork._generation.form import Form
from kvfork._generation.guide import Guide
from kvfork._generation.reply_reader import ReplyReader
from kvfork._prefix.prompts import Prompt
from kvfork._text.incremental import Detokenizer, StopScanner
from kvfork.errors import Error
from kvfork.results import Delta, FinishReason, Generation


@dataclass
class Sample:
    """The engine runs on past a stop string until it hears of it. What it made meanwhile is dropped
    here, so the result does not depend on timing."""

    index: int
    number: int
    prompt: InitVar[Prompt]
    detokenizer: Detokenizer | None
    scanner: StopScanner
    end_tokens: Set[int]
    guide: Guide | None
    start: str = ""
    """What the text begins with, though the prompt has it."""
    form: Form | None = None
    reader: ReplyReader | None = None
    stop_token_ids: Set[int] = frozenset()

    def __post_init__(self, prompt: Prompt) -> None:
        self._prompt_tokens, self._truncated_tokens = len(prompt), prompt.truncated
        self._is_complete = False  # By its grammar, or by a stop token.
        self._grammar_error: Error | None = None
        self._choice = ""  # What it has written of a form's.
        self._texts: list[str] = []
        self._token_ids: list[int] = []
        self._logprobs: list[float] = []
        self._top_logprobs: list[list[tuple[int, float]]] = []

    def __len__(self) -> int:
        return len(self._token_ids)

    def mask_after(self, part: _native.Generation) -> _native.TokenMask | None:
        """What the engine waits for, if the row has a grammar and goes on. Call before `add`."""
        if self.guide is None or not part.tokens:
            return None
        try:
            mask = self.guide.after(part.tokens[0])  # The engine makes one for each mask.
        except Error as error:
            self._grammar_error = error.with_traceback(None)
            return None
        self._is_complete = mask is None
        return mask

    def add(self, part: _native.Generation) -> Delta:
        token_ids = part.tokens
        ended = bool(part.finish_reason or self._is_complete or self._grammar_error)
        text, used = self._read(token_ids, last=ended)
        ended = ended or self._is_complete
        if self.form:
            text = self._in_form(self.form, text, part)
        text, self.start = self.start + text, ""
        logprobs, top_logprobs = part.logprobs[:used], part.top_logprobs[:used]
        self._texts.append(text)
        self._token_ids += token_ids[:used]
        self._logprobs += logprobs
        self._top_logprobs += top_logprobs
        result = self._result(part) if ended or self.scanner.stopped else None
        reasoning = self.reader.new_reasoning() if self.reader else ""
        new = text, token_ids[:used], result, logprobs, top_logprobs, reasoning
        return Delta(self.index, self.number, *new, list(result.tool_calls) if result else [])

    def _in_form(self, form: Form, text: str, part: _native.Generation) -> str:
        is_whole = self._is_complete or part.finish_reason == "stop"
        if form.meanings is not None:
            self._choice += text
            text = form.meaning(self._choice) if is_whole else ""
        return text + form.after * is_whole

    def _read(self, token_ids: list[int], *, last: bool) -> tuple[str, int]:
        """The text that is now certain, and how many tokens come before any stop has been met."""
        text, detokenizer, scanner = "", self.detokenizer, self.scanner
        reader = self.reader
        count = 0
        for count, token in enumerate(token_ids, start=1):
            if token in self.stop_token_ids and not (reader and reader.is_calling):
                self._is_complete = last = True
                break
            if detokenizer and token not in self.end_tokens:
                new = detokenizer.add(token)
                text += scanner.add(reader.add(new, token) if reader else new)
            if scanner.stopped:
                return text, count
        if detokenizer and last:
            new = detokenizer.finish()
            text += scanner.add(reader.add(new) + reader.finish() if reader else new)
            text += scanner.finish()
        return text, count

    def _result(self, part: _native.Generation) -> Generation:
        reason: FinishReason = "stop"
        error = self._grammar_error
        if error:
            reason = "error"
        elif not (self.scanner.stopped or self._is_complete or part.finish_reason == "stop"):
            error = None if part.finish_reason == "length" else _error_of(part)
            reason = "error" if error else "length"
        result = Generation(
            text="".join(self._texts),
            token_ids=self._token_ids,
            logprobs=self._logprobs,
            top_logprobs=self._top_logprobs,
            finish_reason=reason,
            prompt_tokens=self._prompt_tokens,
            cached_tokens=part.cached_tokens,
            truncated_tokens=self._truncated_tokens,
            error=error,
        )
        return _with_other_parts(result, self.reader) if self.reader else result


def _with_other_parts(result: Generation, reader: ReplyReader) -> Generation:
    result = replace(result, reasoning=reader.reasoning, tool_calls=reader.calls)
    if result.finish_reason != "stop":
        return result
    if not reader.is_sound:  # Python cannot hold all that JSON can spell, such as 1e999.
        error = Error("The model wrote a call whose arguments cannot be read. Bound their schema.")
        return replace(result, finish_reason="error", error=error)
    return replace(result, finish_reason="tool_calls") if reader.calls else result


def refused(index: int, number: int, error: Error) -> Delta:
    """The only delta of a sample that never ran."""
    return Delta(index, number, "", [], Generation("", [], [], [], "error", 0, 0, error=error))


def _error_of(part: _native.Generation) -> Error:
    try:
        part.raise_error()
    except Error as error:
        return error
    return Error("The row was cancelled before it ended. Start it again.")
