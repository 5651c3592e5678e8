"""Builds a tokenizer, with the tokenizers package, from the arrays of a GGUF file."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors
from tokenizers import Tokenizer as Backend

from kvfork import _native
from kvfork.errors import ModelError


class _Type(IntEnum):
    NORMAL = 1
    UNKNOWN = 2
    SPECIAL = 3
    ADDED = 4  # Matched whole, but not special.


_CLITIC = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_UPPER, _LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"


def word_pattern(letters: str, digits: str) -> str:
    """That of Llama 3 and Qwen."""
    return rf"{_CLITIC}|{_LEAD}[{letters}]+|{digits}| ?[^\s{letters}\p{{N}}]+[\r\n]*|{_SPACES}"


def _cased_pattern(ending: str, digits: str) -> str:
    words = f"{_LEAD}{_UPPER}*{_LOWER}+{ending}|{_LEAD}{_UPPER}+{_LOWER}*{ending}"
    return rf"{words}|{digits}| ?[^\s\p{{L}}\p{{N}}]+[\r\n/]*|{_SPACES}"


@dataclass(frozen=True)
class _Splitting:
    """What the original tokenizer.json does, of which the file has only a name."""

    pattern: str | None = None  # None is GPT-2's.
    digits_first: bool = False
    whole_words: bool = False  # A word that is a token needs no merges.
    nfc: bool = False
    adds_bos: bool = False


_LLAMA3 = word_pattern(r"\p{L}", r"\p{N}{1,3}")
_SPLITTINGS = {
    name: splitting
    for names, splitting in {
        "gpt-2 phi-2": _Splitting(),
        "olmo": _Splitting(nfc=True),
        "smollm refact starcoder": _Splitting(digits_first=True),
        "llama-bpe llama3 llama-v3 lfm2": _Splitting(_LLAMA3, whole_words=True, adds_bos=True),
        "smaug-bpe": _Splitting(_LLAMA3, whole_words=True),
        "dbrx": _Splitting(_LLAMA3),
        "qwen2 deepseek-r1-qwen": _Splitting(word_pattern(r"\p{L}", r"\p{N}"), nfc=True),
        "qwen35": _Splitting(word_pattern(r"\p{L}\p{M}", r"\p{N}"), nfc=True),
        "gpt-4o": _Splitting(_cased_pattern(f"{_CLITIC}?", r"\p{N}{1,3}"), whole_words=True),
        "tekken pixtral": _Splitting(_cased_pattern("", r"\p{N}"), whole_words=True, adds_bos=True),
    }.items()
    for name in names.split()
}
# Ollama and early converters name none. Each of these architectures has only ever had one.
_SOLE_SPLITTINGS = {
    "gpt-oss": "gpt-4o",
    **dict.fromkeys(["qwen2", "qwen3", "qwen3moe"], "qwen2"),
    **dict.fromkeys(["qwen35", "qwen35moe"], "qwen35"),
}
_LONGEST_PIECE = 512  # SentencePiece's own limit.
_TOKEN_NAMES = {"bos": "bos", "eos": "eos", "unk": "unknown", "pad": "padding"}


class GgufTokenizer:
    def __init__(self, file: Path) -> None:
        self.file = file
        self._keys: dict[str, Any] = json.loads(_native.gguf_tokenizer(file))
        tokens = self._keys.get("ggml.tokens")
        self._tokens: list[str] = tokens if isinstance(tokens, list) else []
        self._architecture: str = self._keys["architecture"]
        self._is_gemma = (
            self._architecture.startswith("gemma") and self._keys.get("ggml.model") != "gpt2"
        )

    @property
    def is_present(self) -> bool:
        return self._keys.get("ggml.model") not in (None, "none", "no_vocab")

    def named_tokens(self) -> dict[str, str]:
        """Such as {"bos_token": "<s>"}."""
        ids = {name: self._keys.get(f"ggml.{own}_token_id") for name, own in _TOKEN_NAMES.items()}
        known = range(len(self._tokens))
        return {
            f"{n}_token": self._tokens[i] for n, i in ids.items() if type(i) is int and i in known
        }

    def chat_templates(self) -> dict[str, str]:
        keys = (key for key in self._keys if key.partition(".")[0] == "chat_template")
        return {key.partition(".")[2] or "default": str(self._keys[key]) for key in keys}

    def build(self) -> Backend:
        kind = self._keys["ggml.model"]
        types = self._keys.get("ggml.token_type") or [_Type.NORMAL] * len(self._tokens)
        typed = list(zip(self._tokens, types, strict=True))
        while typed and typed[-1][0] == f"[PAD{len(typed) - 1}]":  # They only pad the embeddings.
            typed.pop()
        if kind == "gpt2":
            backend, adds_bos = self._byte_level([token for token, _ in typed])
        elif kind in ("llama", "gemma4"):
            # The converter spells the spaces of added tokens out.
            typed = [(token.replace(" ", "▁"), type_) for token, type_ in typed]
            backend, adds_bos = self._sentencepiece(typed), True
        else:
            raise ModelError(
                f"{self.file} has a tokenizer of the kind {kind!r}. kvfork reads byte-level BPE "
                "and SentencePiece's BPE, so use the model's original repository."
            )
        backend.add_tokens(list(self._added(typed)))
        bos = self.named_tokens().get("bos_token")
        # The first files of Gemma 4 wrongly say that it takes none.
        if bos and (self._is_gemma or self._keys.get("ggml.add_bos_token", adds_bos)):
            start = {"id": "bos", "ids": [self._keys["ggml.bos_token_id"]], "tokens": [bos]}
            backend.post_processor = processors.TemplateProcessing("bos $A", special_tokens=[start])
        return backend

    def _added(self, typed: list[tuple[str, int]]) -> Iterator[AddedToken]:
        is_phi3 = (self._architecture, self._keys["ggml.model"]) == ("phi3", "llama")
        for token, type_ in typed:
            if type_ in (_Type.UNKNOWN, _Type.SPECIAL, _Type.ADDED):
                strips = is_phi3 and token not in ("<unk>", "<s>", "<|endoftext|>")
                yield AddedToken(
                    token, special=type_ != _Type.ADDED, normalized=False, rstrip=strips
                )

    def _merges(self) -> list[tuple[str, str]]:
        if "ggml.merges" not in self._keys:
            raise ValueError("it has no merges")
        return [tuple(merge.split(" ")) for merge in self._keys["ggml.merges"]]

    def _byte_level(self, tokens: list[str]) -> tuple[Backend, bool]:
        name = self._keys.get("ggml.pre")
        if name in (None, "default"):
            name = _SOLE_SPLITTINGS.get(self._architecture)
        if name not in _SPLITTINGS:
            fault = f"splits text by the pattern {name!r}" if name else "names no split pattern"
            raise ModelError(
                f"{self.file} {fault}, and kvfork knows {', '.join(sorted(_SPLITTINGS))}. Use a "
                "newer conversion of the model, or its original repository."
            )
        splitting = _SPLITTINGS[name]
        backend = Backend(
            models.BPE(_ids(tokens), self._merges(), ignore_merges=splitting.whole_words)
        )
        if self._keys.get("ggml.normalizer.nfc", splitting.nfc):
            backend.normalizer = normalizers.NFC()
        steps: list[Any] = []
        if splitting.digits_first:
            steps.append(pre_tokenizers.Digits(individual_digits=True))
        if splitting.pattern:
            steps.append(pre_tokenizers.Split(Regex(splitting.pattern), "isolated"))
        steps.append(
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=not splitting.pattern)
        )
        backend.pre_tokenizer = pre_tokenizers.Sequence(steps)
        backend.decoder = decoders.ByteLevel()
        return backend, splitting.adds_bos

    def _sentencepiece(self, typed: list[tuple[str, int]]) -> Backend:
        ids = _ids([token for token, _ in typed])
        merges = self._merges() if "ggml.merges" in self._keys else self._derived_merges(typed, ids)
        unknown = next((token for token, type_ in typed if type_ == _Type.UNKNOWN), None)
        backend = Backend(
            models.BPE(ids, merges, unk_token=unknown, fuse_unk=True, byte_fallback=True)
        )
        spacing: list[Any] = [normalizers.Replace(" ", "▁")]
        spelling: list[Any] = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        scheme = self._keys.get("ggml.metaspace.prepend_scheme")
        if self._keys.get("ggml.add_space_prefix", not self._is_gemma) and scheme != "never":
            spelling.append(decoders.Strip(" ", left=1))
            if scheme == "first":
                backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
            else:
                spacing.insert(0, normalizers.Prepend("▁"))
        backend.normalizer = normalizers.Sequence(spacing)
        backend.decoder = decoders.Sequence(spelling)
        return backend

    def _derived_merges(
        self, typed: list[tuple[str, int]], ids: dict[str, int]
    ) -> list[tuple[str, str]]:
        """Each cut of a token into two others, the best token's first."""
        pieces = [token for token, type_ in typed if type_ in (_Type.NORMAL, _Type.ADDED)]
        if not self._is_gemma:  # Its ids are in order, and some of its scores are lost.
            scores = self._keys.get("ggml.scores") or [0] * len(typed)
            pieces.sort(key=lambda piece: -scores[ids[piece]])
        merges = [
            (piece[:cut], piece[cut:])
            for piece in pieces
            for cut in range(min(len(piece), _LONGEST_PIECE) - 1, 0, -1)
            if piece[:cut] in ids and piece[cut:] in ids
        ]
        if self._is_gemma:  # A run of whitespace goes first, and grows as long as it can.
            merges.sort(key=lambda pair: 0 if "".join(pair).strip("▁\n\t") else -len(pair[0]))
        return merges


def _ids(tokens: list[str]) -> dict[str, int]:
    ids = {token: i for i, token in enumerate(tokens)}
    if len(ids) < len(tokens):
        twice = next(token for i, token in enumerate(tokens) if ids[token] != i)
        raise ValueError(f"it has the token {twice[:40]!r} twice")
    return ids
