"""Reads the tokenizer and chat template files of a model folder, as transformers does."""

import json
from pathlib import Path
from typing import Any

import tokenizers

from kvfork.errors import ModelError

_NAMED_TOKENS = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token")
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


class TokenizerFiles:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.settings = read_json(folder / "tokenizer_config.json")
        if "added_tokens_decoder" not in self.settings:
            self.settings |= read_json(folder / "special_tokens_map.json")

    def named_tokens(self) -> dict[str, str]:
        """Such as {"bos_token": "<s>"}."""
        named = {name: self.settings.get(name) for name in _NAMED_TOKENS}
        return {name: _spelling(token) for name, token in named.items() if token}

    def chat_template(self) -> str | list[dict[str, str]] | None:
        """One template, or a list of {"name": ..., "template": ...}."""
        file = self.folder / "chat_template.jinja"
        return _read_text(file) if file.is_file() else self.settings.get("chat_template")

    def backend(self) -> tokenizers.Tokenizer | None:
        """The folder's tokenizer, or None if it has none."""
        try:
            backend = self._open()
            if backend is not None:
                self._add_declared_tokens(backend)
                # Left over from training, these would cut long texts in silence.
                backend.no_truncation()
                backend.no_padding()
                # Its cache of words is kept per thread, at 3 MB each by default.
                if resize_cache := getattr(backend.model, "_resize_cache", None):
                    resize_cache(256)
        except Exception as error:  # The tokenizers package raises nothing narrower.
            raise ModelError(
                f"Cannot read the tokenizer in {self.folder}: {error}. Download or save it again."
            ) from error
        return backend

    def _open(self) -> tokenizers.Tokenizer | None:
        whole, vocabulary, merges = (
            self.folder / name for name in ("tokenizer.json", "vocab.json", "merges.txt")
        )
        if whole.exists():
            return tokenizers.Tokenizer.from_file(str(whole))
        if not (vocabulary.exists() or merges.exists()):
            return None
        backend = tokenizers.Tokenizer(
            tokenizers.models.BPE.from_file(str(vocabulary), str(merges))
        )
        add_space = bool(self.settings.get("add_prefix_space"))
        backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=add_space)
        backend.decoder = tokenizers.decoders.ByteLevel()
        if str(self.settings.get("tokenizer_class")).startswith("Qwen2"):
            _split_as_qwen(backend)
        if backend.token_to_id("<|endoftext|>") is not None:
            backend.add_special_tokens(["<|endoftext|>"])
        return backend

    def _add_declared_tokens(self, backend: tokenizers.Tokenizer) -> None:
        declared = self.settings.get("added_tokens_decoder") or {
            number: {"content": spelling}
            for spelling, number in read_json(self.folder / "added_tokens.json").items()
        }
        known = {token.content for token in backend.get_added_tokens_decoder().values()}
        for _, token in sorted(declared.items(), key=lambda item: int(item[0])):
            if token["content"] not in known:
                flags = {flag: token[flag] for flag in _TOKEN_FLAGS if flag in token}
                backend.add_tokens([tokenizers.AddedToken(token["content"], **flags)])

        extra = self.settings.get("additional_special_tokens") or []
        known = {t.content for t in backend.get_added_tokens_decoder().values() if t.special}
        for spelling in [*self.named_tokens().values(), *map(_spelling, extra)]:
            if spelling not in known and backend.token_to_id(spelling) is not None:
                backend.add_special_tokens([spelling])


def _split_as_qwen(backend: tokenizers.Tokenizer) -> None:
    """vocab.json and merges.txt do not say how text is split, and Qwen's way is not GPT-2's."""
    words = tokenizers.Regex(
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
        r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    steps = tokenizers.pre_tokenizers
    backend.normalizer = tokenizers.normalizers.NFC()
    backend.pre_tokenizer = steps.Sequence(
        [steps.Split(words, "isolated"), steps.ByteLevel(add_prefix_space=False, use_regex=False)]
    )


def _spelling(token: Any) -> str:
    return str(token.get("content") if isinstance(token, dict) else token)


def _read_text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ModelError(f"Cannot read {file}: {error}. Download or save it again.") from error


def read_json(file: Path) -> dict[str, Any]:
    """A JSON object, which is empty if the file is not there."""
    try:
        value = json.loads(_read_text(file)) if file.exists() else {}
    except ValueError as error:
        raise ModelError(f"{file} is not JSON: {error}. Download or save it again.") from error
    if not isinstance(value, dict):
        raise ModelError(f"{file} does not hold a JSON object. Download or save it again.")
    return value
