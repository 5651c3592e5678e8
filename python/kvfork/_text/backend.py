"""Builds a folder's tokenizer with the tokenizers package, and applies the folder's settings."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from tokenizers import AddedToken, Regex, decoders, models, normalizers, pre_tokenizers, processors
from tokenizers import Tokenizer as Backend

from kvfork._input.limits import MAX_TOKENIZER_BYTES
from kvfork._text.files import TokenizerFiles, check_file, read_json
from kvfork._text.gguf import word_pattern
from kvfork.errors import ModelError

T = TypeVar("T")

_FILES = ("tokenizer.json", "vocab.json", "merges.txt")
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_QWEN_WORDS = {
    "Qwen2Tokenizer": word_pattern(r"\p{L}", r"\p{N}"),
    "Qwen3_5Tokenizer": word_pattern(r"\p{L}\p{M}", r"\p{N}"),
}
# By the type of a step, the settings under which it leaves the start of a text alone.
_START_UNTOUCHED: dict[str, dict[str, Any]] = {
    "ByteLevel": {"add_prefix_space": False},
    "Metaspace": {"add_prefix_space": None, "prepend_scheme": "never"},
    "Prepend": {"type": "Sequence", "normalizers": []},
    "Strip": {"strip_left": False},
}


def open_backend(files: TokenizerFiles) -> Backend | None:
    """The tokenizer of the last folder that has one, or else the GGUF file's, or None."""
    having = [folder for folder in files.folders if any((folder / f).exists() for f in _FILES)]
    try:
        if having:
            return _settled(_build(having[-1], files))
        if files.gguf is None or not files.gguf.is_present:
            return None
        backend = files.gguf.build()
        make_special(backend, [*files.named_tokens().values()])
        return _settled(backend)
    except BaseException as error:
        is_bad_file = isinstance(error, Exception) or _is_backend_failure(error)
        if isinstance(error, ModelError) or not is_bad_file:
            raise
        place = having[-1] if having else files.model
        raise ModelError(
            f"Cannot read the tokenizer in {place}: {error}. Download or save it again."
        ) from error


def without_opening_space(backend: Backend) -> Backend:
    """A copy for text that goes on from other text."""

    def untouched(step: dict[str, Any]) -> dict[str, Any]:
        return step | _START_UNTOUCHED.get(str(step.get("type")), {})

    saved = json.loads(backend.to_str())
    for stage in ("normalizer", "pre_tokenizer"):
        saved[stage] = json.loads(json.dumps(saved[stage]), object_hook=untouched)
    copy = Backend.from_str(json.dumps(saved))
    copy.encode_special_tokens = backend.encode_special_tokens
    return copy


def guarded(call: Callable[..., T], *arguments: Any, **keywords: Any) -> T:
    try:
        return call(*arguments, **keywords)
    except BaseException as error:
        if not _is_backend_failure(error):
            raise
        raise ModelError(
            f"The model's tokenizer failed: {error}. Download or save it again."
        ) from error


def _is_backend_failure(error: BaseException) -> bool:
    """The tokenizers package raises a bare Exception, or a panic, which is not even that."""
    return type(error) is Exception or type(error).__name__ == "PanicException"


def _build(folder: Path, files: TokenizerFiles) -> Backend:
    whole, vocabulary, merges = (folder / name for name in _FILES)
    for file in [whole] if whole.exists() else [vocabulary, merges]:
        if file.exists():
            check_file(file, MAX_TOKENIZER_BYTES)
    if whole.exists():
        backend = Backend.from_file(str(whole))
    else:
        backend = _from_merges(vocabulary, merges, files)
    _apply_class(backend, files)
    _add_declared_tokens(backend, folder, files)

    # Beside a tokenizer.json, transformers takes that file's word and ignores this setting.
    bos = files.named_tokens().get("bos_token")
    if files.settings.get("add_bos_token") and bos and not whole.exists():
        backend.post_processor = processors.TemplateProcessing(
            [f"{bos}:0", "$A"], special_tokens=[(bos, backend.token_to_id(bos))]
        )
    return backend


def _settled(backend: Backend) -> Backend:
    # Left over from training, these would cut long texts in silence.
    backend.no_truncation()
    backend.no_padding()
    if getattr(backend.model, "dropout", None):  # And this would split them at random.
        backend.model.dropout = None
    # Its cache of words is kept per thread, at 3 MB each by default.
    if resize_cache := getattr(backend.model, "_resize_cache", None):
        resize_cache(256)
    return backend


def _from_merges(vocabulary: Path, merges: Path, files: TokenizerFiles) -> Backend:
    backend = Backend(models.BPE.from_file(str(vocabulary), str(merges)))
    backend.decoder = decoders.ByteLevel()
    add_space = bool(files.settings.get("add_prefix_space"))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=add_space)
    if backend.token_to_id("<|endoftext|>") is not None:
        backend.add_special_tokens(["<|endoftext|>"])
    return backend


def _apply_class(backend: Backend, files: TokenizerFiles) -> None:
    """In transformers, a tokenizer's class and its settings overrule tokenizer.json.

    GPT-2's class would also drop the file's own rules, such as SmolLM2's for digits. The model was
    trained with those, so they stay.
    """
    kind, splitter = files.tokenizer_class, backend.pre_tokenizer
    steps: Any = splitter if isinstance(splitter, pre_tokenizers.Sequence) else [splitter]
    byte_level = [step for step in steps if isinstance(step, pre_tokenizers.ByteLevel)]
    add_space = files.settings.get("add_prefix_space")
    if kind in _QWEN_WORDS and byte_level:
        backend.normalizer = normalizers.NFC()
        words = pre_tokenizers.Split(Regex(_QWEN_WORDS[kind]), "isolated")
        as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=bool(add_space), use_regex=False)
        backend.pre_tokenizer = pre_tokenizers.Sequence([words, as_bytes])
    elif kind in ("GPT2Tokenizer", "GPTNeoXTokenizer"):
        if kind == "GPTNeoXTokenizer":
            backend.normalizer = normalizers.NFC()
            backend.post_processor = processors.ByteLevel(trim_offsets=False)  # It adds no BOS.
        for step in byte_level:  # After another step, it would put a space before every word.
            step.add_prefix_space = bool(add_space) and step is splitter
        if add_space and byte_level and byte_level[0] is not splitter:
            opening_space = pre_tokenizers.Metaspace(" ", prepend_scheme="always", split=False)
            backend.pre_tokenizer = pre_tokenizers.Sequence([opening_space, *steps])
    elif kind in ("LlamaTokenizer", "CodeLlamaTokenizer") and not byte_level:
        legacy = files.settings.get("legacy") and kind == "LlamaTokenizer"
        scheme = "never" if add_space is False else "always" if legacy else "first"
        backend.normalizer = normalizers.Sequence([])
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme, split=False)
        spelling = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        opening = [] if add_space is False else [decoders.Strip(" ", left=1)]
        backend.decoder = decoders.Sequence(spelling + opening)


def _add_declared_tokens(backend: Backend, folder: Path, files: TokenizerFiles) -> None:
    known = {token.content: token for token in backend.get_added_tokens_decoder().values()}
    declared = files.settings.get("added_tokens_decoder") or {
        number: {"content": spelling}
        for spelling, number in read_json(folder / "added_tokens.json").items()
    }
    changed = []
    for token in (declared[number] for number in sorted(declared, key=int)):
        old = known.get(token["content"])
        before = {flag: getattr(old, flag) for flag in _TOKEN_FLAGS} if old else {}
        flags = before | {flag: token[flag] for flag in _TOKEN_FLAGS if flag in token}
        if old and old.special:
            flags["special"] = True
        if old is None or flags != before:
            changed.append(AddedToken(token["content"], **flags))
    if changed:  # All at once, as each call rebuilds the backend's matcher.
        backend.add_tokens(changed)

    listed = files.listed_tokens("additional_special_tokens", "extra_special_tokens")
    make_special(backend, [*files.named_tokens().values(), *listed])


def make_special(backend: Backend, spellings: list[str]) -> None:
    """They keep their ids, and their way with the whitespace beside them."""
    known = {token.content: token for token in backend.get_added_tokens_decoder().values()}
    plain = [
        AddedToken(spelling, special=True, lstrip=token.lstrip, rstrip=token.rstrip)
        for spelling in dict.fromkeys(spellings)
        if not (token := known.get(spelling, AddedToken(spelling))).special
        and backend.token_to_id(spelling) is not None
    ]
    if plain:
        backend.add_special_tokens(plain)
