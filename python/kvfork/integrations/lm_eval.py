"""A backend for lm-evaluation-harness. Importing this module registers it as "kvfork".

It tokenises and truncates by the harness's rules, not by kvfork's own, so that its figures can
stand beside those of the harness's other backends.
"""

import argparse
import json
import logging
import os
import random
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias, TypeVar

from tqdm import tqdm

import kvfork

try:
    # Importing lm_eval.models registers the built-in backends, which must come before ours.
    from lm_eval.__main__ import cli_evaluate
    from lm_eval.api.instance import Instance
    from lm_eval.api.model import TemplateLM
    from lm_eval.api.registry import register_model
    from lm_eval.config.evaluate_config import EvaluatorConfig
    from lm_eval.models.utils import normalize_gen_kwargs, postprocess_generated_text
    from lm_eval.utils import get_rolling_token_windows, make_disjoint_window
except ImportError as error:
    raise ImportError(
        f'evaluation needs lm-evaluation-harness ({error}); run: pip install "kvfork[eval]"'
    ) from error

__all__ = ["KvforkLM", "main"]

T = TypeVar("T")
Pair: TypeAlias = tuple[list[int], list[int]]
"""The tokens of a context and of its continuation."""

_NAME = "kvfork"
# Results reach the harness's own cache this often, so an interrupted run keeps most of its work.
_CHUNK_ROWS = 256
_SAMPLING_ONLY = ("temperature", "top_k", "top_p", "min_p")
# What transformers takes from generation_config.json where a task is silent, and its own default.
_MODEL_DEFAULTS: dict[str, Any] = {
    "repetition_penalty": None,
    "top_k": 50,
    "top_p": None,
    "min_p": None,
}

_logger = logging.getLogger(f"lm_eval.models.{_NAME}")


class KvforkLM(TemplateLM):  # type: ignore[misc]
    """`pretrained` is a loaded `kvfork.Model`, or what `kvfork.load` takes, with `load_options`."""

    def __init__(
        self,
        pretrained: str | os.PathLike[str] | kvfork.Model | None = None,
        *,
        max_length: int | None = None,
        max_gen_toks: int = 256,
        add_bos_token: bool | None = None,
        prefix_token_id: int | None = None,
        think_end_token: str | None = None,
        enable_thinking: bool | None = None,
        chat_template_args: dict[str, Any] | None = None,
        batch_size: object = None,
        max_batch_size: object = None,
        **load_options: Any,
    ) -> None:
        """The engine makes its own batches, so the two sizes have no effect."""
        super().__init__()
        if pretrained is None:
            raise kvfork.InputError("no model is named; add --model_args pretrained=MODEL")
        if enable_thinking and think_end_token is None:
            raise kvfork.InputError(
                "with enable_thinking, the thought would be judged as the answer; "
                'add think_end_token, such as "</think>"'
            )
        if isinstance(pretrained, kvfork.Model) and load_options:
            raise kvfork.InputError(f"{', '.join(load_options)} cannot apply to a loaded model")
        if "revision" in load_options:
            load_options["revision"] = str(load_options["revision"])  # The harness parses digits.
        self.model = (
            pretrained
            if isinstance(pretrained, kvfork.Model)
            else kvfork.load(pretrained, **load_options)
        )
        self.max_length = self.model.context_length if max_length is None else max_length
        if not 0 < self.max_length <= self.model.context_length:
            raise kvfork.InputError(
                f"max_length is {max_length}, but must be from 1 to {self.model.context_length}"
            )
        self.max_gen_toks = max_gen_toks
        self._bos = add_bos_token
        self._prefix_token_id = prefix_token_id
        self._think_end_token = think_end_token
        self._template_args = dict(chat_template_args or {})
        if enable_thinking is not None:
            self._template_args["enable_thinking"] = enable_thinking
        self._start = self.model.tokenize("")  # The BOS that the tokenizer adds, if any.
        if add_bos_token and not self._start and self.model.bos_token_id is not None:
            self._start = [self.model.bos_token_id]
        file = self.model.folder / "generation_config.json"
        saved = _MODEL_DEFAULTS | (json.loads(file.read_bytes()) if file.exists() else {})
        self._defaults = {name: saved[name] for name in _MODEL_DEFAULTS if saved[name]}

    @property
    def eot_token_id(self) -> int:
        if self.model.eos_token_id is None:
            raise kvfork.ModelError("this model has no start or end token; give prefix_token_id")
        return self.model.eos_token_id

    @property
    def prefix_token_id(self) -> int:
        """What stands for an empty context: the tokenizer's BOS, or else its end token."""
        if self._prefix_token_id is not None:
            return self._prefix_token_id
        bos = self.model.bos_token_id
        return self.eot_token_id if bos is None else bos

    @property
    def tokenizer_name(self) -> str:
        return f"{_NAME}-{self.model.info().fingerprint}"

    def tok_encode(self, string: str, add_special_tokens: bool | None = None) -> list[int]:
        # A chat arrives as text that has been through its template.
        tokens = self.model.tokenize(string, bos=False, special_tokens=True)
        is_bare = add_special_tokens is False or self._bos is False
        return tokens if is_bare or tokens[:1] == [self.prefix_token_id] else self._start + tokens

    def apply_chat_template(
        self, chat_history: list[dict[str, str]], add_generation_prompt: bool = True
    ) -> str:
        render = partial(
            self.model.render_chat,
            template_args=self._template_args,
            continue_final_message=not add_generation_prompt,
        )
        try:
            return render(chat_history)
        except kvfork.InputError:
            rendered = render([m for m in chat_history if m["role"] != "system"])
            _logger.warning("the chat template takes no system message, so it is left out")
            return rendered

    def loglikelihood_rolling(
        self, requests: list[Instance], disable_tqdm: bool = False
    ) -> list[float]:
        totals, owners, pairs = [0.0] * len(requests), [], []
        for row, request in enumerate(requests):
            tokens = self.tok_encode(request.args[0])
            for window in get_rolling_token_windows(
                tokens, self.prefix_token_id, self.max_length, context_len=1
            ):
                owners.append(row)
                pairs.append(make_disjoint_window(window))
        for row, (logprob, _) in zip(owners, self._score(pairs, None, disable_tqdm), strict=True):
            totals[row] += logprob
        return totals

    def generate_until(self, requests: list[Instance], disable_tqdm: bool = False) -> list[str]:
        settings = [self._settings_of(request.args[1]) for request in requests]
        whole = [self.tok_encode(request.args[0]) or [self.prefix_token_id] for request in requests]
        prompts = _last_tokens(whole, [self.max_length - s["max_new_tokens"] for s in settings])

        def generate(rows: list[int]) -> list[str]:
            names = {name for row in rows for name in settings[row]}
            columns: Any = {name: [settings[row].get(name) for row in rows] for name in names}
            results = self.model.generate([prompts[row] for row in rows], **columns, progress=False)
            texts = []
            for row, result in zip(rows, results, strict=True):
                text = self.model.detokenize(result.token_ids, skip_special_tokens=True)
                stops = normalize_gen_kwargs(requests[row].args[1])["until"]
                texts.append(postprocess_generated_text(text, stops, self._think_end_token))
                self.cache_hook.add_partial("generate_until", requests[row].args, texts[-1])
            return texts

        return _in_token_order(prompts, generate, "Generating", disable_tqdm)

    def _encode_pair(self, context: str, continuation: str) -> Pair:
        before, tokens = super()._encode_pair(context, continuation)
        # The harness's rule leaves nothing of a continuation that merges into the context's end.
        return before or [self.prefix_token_id], tokens or self.tok_encode(continuation, False)

    def _loglikelihood_tokens(
        self,
        requests: list[tuple[tuple[str, str], list[int], list[int]]],
        disable_tqdm: bool = False,
    ) -> list[tuple[float, bool]]:
        pairs = [(context, tokens) for _, context, tokens in requests]
        return self._score(pairs, [strings for strings, _, _ in requests], disable_tqdm)

    def _score(
        self, pairs: list[Pair], cache_keys: list[tuple[str, str]] | None, quiet: bool
    ) -> list[tuple[float, bool]]:
        texts = [tokens for _, tokens in pairs]
        if (longest := max(map(len, texts), default=0)) > self.max_length:
            raise kvfork.ContextOverflow(
                f"a continuation has {longest} tokens, but max_length is {self.max_length}"
            )
        # The last token is only predicted, so it takes no position.
        room = [self.max_length + 1 - len(tokens) for tokens in texts]
        contexts = _last_tokens([context for context, _ in pairs], room)

        def score(rows: list[int]) -> list[tuple[float, bool]]:
            scores = self.model.score(
                [texts[row] for row in rows],
                context=[contexts[row] for row in rows],
                progress=False,
            )
            answers = [(s.logprob, s.is_greedy) if s.token_ids else (0.0, True) for s in scores]
            for row, answer in zip(rows, answers, strict=True):
                if cache_keys:
                    self.cache_hook.add_partial("loglikelihood", cache_keys[row], answer)
            return answers

        return _in_token_order(contexts, score, "Scoring", quiet)

    def _settings_of(self, gen_kwargs: dict[str, Any]) -> dict[str, Any]:
        """A task's generation options as kvfork's. One that kvfork lacks is refused there."""
        settings = self._defaults | dict(normalize_gen_kwargs(gen_kwargs, self.max_gen_toks))
        settings["max_new_tokens"] = settings.pop("max_gen_toks")
        if settings["max_new_tokens"] >= self.max_length:
            raise kvfork.ContextOverflow(
                f"max_gen_toks is {settings['max_new_tokens']}, which leaves a prompt none of "
                f"max_length's {self.max_length} tokens; lower it with --gen_kwargs"
            )
        stops = [stop for stop in settings.pop("until") if stop]
        # A model's thinking may hold the stop strings, which then apply only after it.
        settings["stop"] = [] if self._think_end_token else stops
        if settings.get("num_beams") == 1:
            del settings["num_beams"]
        if not settings.pop("do_sample"):
            return {name: value for name, value in settings.items() if name not in _SAMPLING_ONLY}
        # The harness seeds `random`: so a run repeats, and the repeats of one prompt differ.
        return {"temperature": 1.0, "seed": random.getrandbits(63)} | settings


register_model(_NAME)(KvforkLM)


def main(argv: Sequence[str] | None = None) -> None:
    """Runs the harness's own command line, with kvfork as the default backend."""
    given = list(sys.argv[1:] if argv is None else argv)
    saved, sys.argv = sys.argv, ["kvfork eval", *_with_defaults(given)]
    try:
        cli_evaluate()
    finally:
        sys.argv = saved


def _with_defaults(argv: list[str]) -> list[str]:
    """The harness's own defaults are the `hf` backend and a CUDA device."""
    if not argv or argv[0] in ("ls", "validate"):
        return argv
    argv = argv[argv[0] == "run" :]
    parser = argparse.ArgumentParser(prog="kvfork eval", add_help=False, allow_abbrev=False)
    for names in ("--model", "-M"), ("--config", "-C"):
        parser.add_argument(*names)
    chosen, _ = parser.parse_known_args(argv)
    config = EvaluatorConfig.load_yaml_config(chosen.config) if chosen.config else {}
    if (chosen.model or config.get("model", _NAME)) != _NAME:
        return ["run", *argv]
    return ["run", "--model", _NAME, "--device", config.get("device", "auto"), *argv]


def _last_tokens(contexts: list[list[int]], limits: list[int]) -> list[list[int]]:
    if cut := sum(len(ids) > limit for ids, limit in zip(contexts, limits, strict=True)):
        _logger.warning("%d of %d contexts lose their first tokens, to fit", cut, len(contexts))
    return [ids[-limit:] for ids, limit in zip(contexts, limits, strict=True)]


def _in_token_order(
    prompts: list[list[int]], run: Callable[[list[int]], list[T]], label: str, quiet: bool
) -> list[T]:
    """Rows that start alike run side by side, so what they share is not evicted between them."""
    order = sorted(range(len(prompts)), key=prompts.__getitem__)
    results: dict[int, T] = {}
    with tqdm(total=len(order), desc=label, disable=quiet) as bar:
        for first in range(0, len(order), _CHUNK_ROWS):
            rows = order[first : first + _CHUNK_ROWS]
            results.update(zip(rows, run(rows), strict=True))
            bar.update(len(rows))
    return [results[row] for row in range(len(order))]
