"""Reads the tokenizer and chat template files of a model folder, as transformers does."""

import json
from pathlib import Path
from typing import Any

import tokenizers

from kvfork._limits import MAX_SETTINGS_BYTES, MAX_SETTINGS_VALUES, MAX_TOKENIZER_BYTES
from kvfork._text.tokenizer import is_backend_failure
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
                if getattr(backend.model, "dropout", None):  # And this would split them at random.
                    backend.model.dropout = None
                # Its cache of words is kept per thread, at 3 MB each by default.
                if resize_cache := getattr(backend.model, "_resize_cache", None):
                    resize_cache(256)
        except BaseException as error:
            is_bad_file = isinstance(error, Exception) or is_backend_failure(error)
            if isinstance(error, ModelError) or not is_bad_file:
                raise
            raise ModelError(
                f"Cannot read the tokenizer in {self.folder}: {error}. Download or save it again."
            ) from error
        return backend

    def _open(self) -> tokenizers.Tokenizer | None:
        whole, vocabulary, merges = (
            self.folder / name for name in ("tokenizer.json", "vocab.json", "merges.txt")
        )
        for file in [whole] if whole.exists() else [vocabulary, merges]:
            if file.exists():
                _check_file(file, MAX_TOKENIZER_BYTES)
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
        in_order = [declared[number] for number in sorted(declared, key=int)]
        # All at once, as each call rebuilds the backend's matcher.
        if missing := [_added_token(t) for t in in_order if t["content"] not in known]:
            backend.add_tokens(missing)

        extra = self.settings.get("additional_special_tokens") or []
        known = {t.content for t in backend.get_added_tokens_decoder().values() if t.special}
        named = dict.fromkeys([*self.named_tokens().values(), *map(_spelling, extra)])
        if plain := [s for s in named if s not in known and backend.token_to_id(s) is not None]:
            backend.add_special_tokens(plain)


def _added_token(declared: dict[str, Any]) -> tokenizers.AddedToken:
    flags = {flag: declared[flag] for flag in _TOKEN_FLAGS if flag in declared}
    return tokenizers.AddedToken(declared["content"], **flags)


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


def _check_file(file: Path, most_bytes: int) -> None:
    if not file.is_file():  # A pipe or a device might never end.
        raise ModelError(f"{file} is not a regular file. Download or save it again.")
    if (size := file.stat().st_size) > most_bytes:
        raise ModelError(
            f"{file} has {size:,} bytes, but may have {most_bytes:,}. Download or save it again."
        )


def _read_text(file: Path) -> str:
    try:
        _check_file(file, MAX_SETTINGS_BYTES)
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise ModelError(f"Cannot read {file}: {error}. Download or save it again.") from error


def read_json(file: Path) -> dict[str, Any]:
    """A JSON object, which is empty if the file is not there."""
    text = _read_text(file) if file.exists() else "{}"
    # Parsed, a value may take thirty times its text. Each but the first follows one of these.
    if sum(map(text.count, ",[{")) > MAX_SETTINGS_VALUES:
        raise ModelError(
            f"{file} has more than {MAX_SETTINGS_VALUES:,} values. Download or save it again."
        )
    try:
        value = json.loads(text)
    except ValueError as error:
        raise ModelError(f"{file} is not JSON: {error}. Download or save it again.") from error
    except RecursionError:
        raise ModelError(f"{file} is nested too deeply. Download or save it again.") from None
    if not isinstance(value, dict):
        raise ModelError(f"{file} does not hold a JSON object. Download or save it again.")
    return value
