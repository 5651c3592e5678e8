"""The calls of a model that read text: its probabilities, its states and its branches."""

from __future__ import annotations

from collections import abc
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, overload

from kvfork._branching.branch import branch
from kvfork._generation.settings import PerRow
from kvfork._input.keywords import methods_check_keywords
from kvfork._input.rows import Array, OnError, Rows, Text, Texts
from kvfork._prefix.context import Context, Continuation
from kvfork._prefix.held import as_prefix
from kvfork._prefix.prompts import Bos
from kvfork._report.progress import Progress
from kvfork._runtime.work import Work, blocking
from kvfork._scoring.hidden import embed, hidden
from kvfork._scoring.next_tokens import next_logprobs
from kvfork._scoring.row_contexts import RowContexts
from kvfork._scoring.score import score
from kvfork._scoring.surprisal import surprisal
from kvfork._text.regions import MarkedTexts
from kvfork.branches import Branches
from kvfork.model._base import Calls, Prefixes, held_by
from kvfork.results import Score, WordSurprisal

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray
    from typing_extensions import Unpack

Contexts: TypeAlias = Texts | Sequence[Text | None] | None
Words: TypeAlias = Sequence[str] | Sequence[Sequence[str] | Array] | Array | None
Spans: TypeAlias = Sequence[tuple[int, int]] | Sequence[Sequence[tuple[int, int]]] | Array | None
Candidates: TypeAlias = int | Sequence[Any] | Mapping[int, Any] | Array


class _ScoreOptions(TypedDict, total=False):
    context_separator: PerRow[str]
    prefix: Prefixes
    top_logprobs: PerRow[int]
    ranks: bool
    eos: bool | str
    layer: int | None
    window: PerRow[int]
    stride: PerRow[int]
    attention_mask: Texts | None
    truncate: Literal["left"] | None
    bos: Bos
    special_tokens: bool
    errors: OnError
    progress: Progress


class _BranchOptions(TypedDict, total=False):
    allow: abc.Collection[int | str] | Array | None
    prefix: Prefixes
    bos: Bos
    special_tokens: bool
    progress: Progress


@methods_check_keywords()
class ScoringCalls(Calls):
    @overload
    def score(
        self,
        texts: str,
        *,
        context: str | list[int] | None = None,
        **options: Unpack[_ScoreOptions],
    ) -> Score: ...
    @overload
    def score(
        self,
        texts: list[str] | list[list[int]],
        *,
        context: Contexts = None,
        **options: Unpack[_ScoreOptions],
    ) -> list[Score]: ...
    @overload
    def score(
        self, texts: Texts, *, context: Contexts = None, **options: Unpack[_ScoreOptions]
    ) -> Any: ...
    @blocking
    def score(
        self,
        texts: Texts,
        *,
        context: Contexts = None,
        context_separator: PerRow[str] = None,
        prefix: Prefixes = None,
        top_logprobs: PerRow[int] = 0,
        ranks: bool = False,
        eos: bool | str = False,
        layer: int | None = None,
        window: PerRow[int] = None,
        stride: PerRow[int] = None,
        attention_mask: Texts | None = None,
        truncate: Literal["left"] | None = None,
        bos: Bos = None,
        special_tokens: bool = False,
        errors: OnError = "raise",
        progress: Progress = None,
    ) -> Work[Any]:
        """The log-probability of one text, or of each of a list, after `prefix` and `context`.

        With `window`, a text of any length is scored in windows that start `stride` tokens apart.
        With `layer`, the predictions are those of the logit lens.
        """
        rows = Rows.of_texts("texts", texts).with_options(attention_mask, errors)
        return score(
            RowContexts(
                self._engine, rows, context, context_separator, held_by(prefix), bos, special_tokens
            ),
            top_logprobs=top_logprobs,
            ranks=ranks,
            eos=eos,
            layer=layer,
            window=window,
            stride=stride,
            truncate=truncate,
            progress=progress,
        )

    @blocking
    def surprisal(
        self,
        texts: str | Sequence[str] | Array | None = None,
        *,
        words: Words = None,
        spans: Spans = None,
        context: Contexts = None,
        context_separator: PerRow[str] = None,
        prefix: Prefixes = None,
        bos: Bos = True,
        layer: int | None = None,
        window: int | None = None,
        stride: int | None = None,
        errors: OnError = "raise",
        progress: Progress = None,
    ) -> Work[list[WordSurprisal]]:
        """A record for each word of each text, in one flat list, ready for `pandas.DataFrame`.

        `words` or `spans` give each text's own words or regions.
        """
        marked = MarkedTexts(texts, words, spans)
        rows = marked.rows.with_options(errors=errors)
        contexts = RowContexts(
            self._engine, rows, context, context_separator, held_by(prefix), bos, parts_words=True
        )
        return surprisal(marked, contexts, layer, window, stride, progress)

    @blocking
    def next_logprobs(
        self,
        texts: Texts,
        tokens: Sequence[int] | Array | None = None,
        *,
        prefix: Prefixes = None,
        layer: int | None = None,
        attention_mask: Texts | None = None,
        bos: Bos = None,
        special_tokens: bool = False,
        progress: Progress = None,
    ) -> Work[NDArray[np.float32]]:
        """The distribution after each text, [rows, vocabulary], or its columns for `tokens`."""
        rows = Rows.of_texts("texts", texts).with_options(attention_mask)
        text_of = self._row_texts(rows, prefix, bos, special_tokens)
        return next_logprobs(self._engine, rows, text_of, tokens, layer, progress)

    @blocking
    def hidden(
        self,
        texts: Texts | None = None,
        *,
        layers: int | Sequence[int] | Array = (-1,),
        pooling: Literal["word", "mean", "last"] | None = None,
        words: Words = None,
        spans: Spans = None,
        prefix: Prefixes = None,
        attention_mask: Texts | None = None,
        bos: Bos = None,
        special_tokens: bool = False,
        errors: OnError = "raise",
        progress: Progress = None,
    ) -> Work[Any]:
        """The `States` of one text, or of each of a list. Only the layers that they need are run.

        Layers are numbered as in transformers' `hidden_states`.
        """
        marked = MarkedTexts(texts, words, spans)
        rows = marked.rows.with_options(attention_mask, errors)
        place = self._placer(rows, prefix, bos, special_tokens)
        return hidden(self._engine, marked, rows, place, layers, pooling, progress)

    @blocking
    def embed(
        self,
        texts: Texts,
        *,
        pooling: Literal["mean", "last"] | None = None,
        normalize: bool = True,
        prefix: Prefixes = None,
        progress: Progress = None,
    ) -> Work[NDArray[np.float32]]:
        """A vector for each text, [rows, hidden_size], pooled as the model's folder says."""
        rows = Rows.of_texts("texts", texts)
        text_of = self._row_texts(rows, prefix, bos=None, special_tokens=False)
        return embed(self._engine, rows, text_of, pooling, normalize, progress)

    @overload
    def branch(
        self, text: str | list[int], candidates: Candidates, **options: Unpack[_BranchOptions]
    ) -> Branches: ...
    @overload
    def branch(
        self, text: Texts, candidates: Candidates, **options: Unpack[_BranchOptions]
    ) -> Any: ...
    @blocking
    def branch(
        self,
        text: Texts,
        candidates: Candidates,
        *,
        allow: abc.Collection[int | str] | Array | None = None,
        prefix: Prefixes = None,
        bos: Bos = None,
        special_tokens: bool = False,
        progress: Progress = None,
    ) -> Work[Any]:
        """Tries other tokens at each position of a text, or of each of a list.

        `candidates[t]` lists the options that follow tokens 0..t: ids, lists of ids or strings. A
        count means the model's own likeliest. `allow` keeps only options made of those tokens.
        """
        rows = Rows.of_texts("text", text)
        if not rows and isinstance(candidates, Mapping):  # A text of no ids, after its prefix.
            rows = Rows([[]], single=True)
        place = self._placer(rows, prefix, bos, special_tokens)
        found = yield from branch(
            self._engine,
            rows,
            lambda row: place(row, rows.text("the text", row)),
            candidates,
            allow,
            progress,
        )
        return rows.shape([Branches(self._engine, each) for each in found])

    def _placer(
        self, rows: Rows, prefix: object, bos: Bos, special_tokens: bool
    ) -> Callable[[int, str | list[int]], Continuation]:
        """For a call in which the prefix keeps its own tokens."""
        prefixes = rows.spread("prefix", held_by(prefix))
        after = cache(lambda held: Context(self._engine, "", held, bos, special_tokens))
        return lambda row, text: after(as_prefix(prefixes[row])).place(text)
