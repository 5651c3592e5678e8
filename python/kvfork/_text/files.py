"""Reads the tokenizer's settings and the chat templates of a model folder, as transformers does."""

import json
from pathlib import Path
from typing import Any, NoReturn

from kvfork._input.limits import MAX_SETTINGS_BYTES
from kvfork._text.gguf import GgufTokenizer
from kvfork.errors import ModelError

PROCESSOR_TEMPLATE = "chat_template.json"
"""Where some multimodal checkpoints keep their only template."""

_END_OF_TEXT = "<|endoftext|>"
_GPT2_TOKENS = dict.fromkeys(["bos_token", "eos_token", "unk_token"], _END_OF_TEXT)
_LLAMA_TOKENS = {"bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
_QWEN_TOKENS = dict.fromkeys(["eos_token", "pad_token", "unk_token"], _END_OF_TEXT)
# What transformers' classes name when the settings do not.
_DEFAULT_TOKENS = {
    "CodeLlamaTokenizer": _LLAMA_TOKENS,
    "GemmaTokenizer": {f"{x}_token": f"<{x}>" for x in ("bos", "eos", "mask", "pad", "unk")},
    "GPT2Tokenizer": _GPT2_TOKENS,
    "GPTNeoXTokenizer": _GPT2_TOKENS | {"pad_token": "<|padding|>"},
    "LlamaTokenizer": _LLAMA_TOKENS,
    "Qwen2Tokenizer": _QWEN_TOKENS,
    "Qwen3_5Tokenizer": _QWEN_TOKENS,
}
_FAMILY_CLASSES = {
    **dict.fromkeys(["gemma2", "gemma3", "gemma3_text"], "GemmaTokenizer"),
    **dict.fromkeys(["gpt2", "opt"], "GPT2Tokenizer"),
    "gpt_neox": "GPTNeoXTokenizer",
    **dict.fromkeys(["qwen3", "qwen3_moe"], "Qwen2Tokenizer"),
    "qwen3_5_text": "Qwen3_5Tokenizer",
}
# These families get their class whatever their files declare.
_FORCED_CLASSES = {
    **dict.fromkeys(
        ["granite", "granitemoehybrid", "mistral", "olmo2", "olmo3", "phi3"], "TokenizersBackend"
    ),
    "qwen2": "Qwen2Tokenizer",
    **dict.fromkeys(["qwen3_5", "qwen3_5_moe", "qwen3_5_moe_text"], "Qwen3_5Tokenizer"),
}


class TokenizerFiles:
    """What an adapter's folder says wins over the model's own folder or GGUF file."""

    def __init__(self, model: Path, adapter: Path | None = None) -> None:
        self.model = model
        self.gguf = gguf = None if model.is_dir() else GgufTokenizer(model)
        self.folders = [folder for folder in (None if gguf else model, adapter) if folder]
        self.config = config = {} if gguf else read_json(model / "config.json")
        self.settings: dict[str, Any] = gguf.named_tokens() if gguf else {}
        self.chat_templates = gguf.chat_templates() if gguf else {}
        """By name. The one for a plain chat is "default"."""
        for folder in self.folders:
            settings = read_json(folder / "tokenizer_config.json")
            if "added_tokens_decoder" not in settings:
                settings |= read_json(folder / "special_tokens_map.json")
            self.settings |= settings
            own = _chat_templates(folder, settings.get("chat_template"))
            if not own and "text_config" in config:
                processor = read_json(folder / PROCESSOR_TEMPLATE)
                own = _chat_templates(folder, processor.get("chat_template"))
            self.chat_templates = own or self.chat_templates

    @property
    def template_text(self) -> str:
        """All the chat templates as one, to search for a spelling."""
        return "\n".join(self.chat_templates.values())

    @property
    def tokenizer_class(self) -> str:
        """The one that `AutoTokenizer` picks."""
        family = str(self.config.get("model_type"))
        if family in _FORCED_CLASSES:
            return _FORCED_CLASSES[family]
        declared = self.settings.get("tokenizer_class") or self.config.get("tokenizer_class")
        return str(declared or _FAMILY_CLASSES.get(family)).removesuffix("Fast")

    @property
    def bos_token_id(self) -> object:
        """What config.json says. A multimodal checkpoint says it of its text part."""
        text = self.config.get("text_config")
        inner = text.get("bos_token_id") if isinstance(text, dict) else None
        return self.config.get("bos_token_id") if inner is None else inner

    def named_tokens(self) -> dict[str, str]:
        """Such as {"bos_token": "<s>", "eot_token": "<|end|>"}."""
        named: dict[str, Any] = dict(_DEFAULT_TOKENS.get(self.tokenizer_class, {}))
        named |= {name: token for name, token in self.settings.items() if name.endswith("_token")}
        for key in ("model_specific_special_tokens", "extra_special_tokens"):
            if isinstance(more := self.settings.get(key), dict):
                named |= more
        return {name: _spelling(t) for name, t in named.items() if t and isinstance(t, str | dict)}

    def listed_tokens(self, *keys: str) -> list[str]:
        lists = (self.settings.get(key) for key in keys)
        return [_spelling(t) for tokens in lists if isinstance(tokens, list) for t in tokens]


def _chat_templates(folder: Path, in_settings: object) -> dict[str, str]:
    files = {f.stem: f for f in sorted((folder / "additional_chat_templates").glob("*.jinja"))}
    if (default := folder / "chat_template.jinja").is_file():
        files["default"] = default
    if files:
        return {name: _read_text(file) for name, file in files.items()}
    if isinstance(in_settings, list):
        in_settings = {e.get("name"): e.get("template") for e in in_settings if isinstance(e, dict)}
    named = in_settings if isinstance(in_settings, dict) else {"default": in_settings}
    return {str(name): str(source) for name, source in named.items() if source}


def _spelling(token: Any) -> str:
    return str(token.get("content") if isinstance(token, dict) else token)


def check_file(file: Path, most_bytes: int) -> None:
    if not file.is_file():  # A pipe or a device might never end.
        _refuse(file, "it is not a regular file")
    if (size := file.stat().st_size) > most_bytes:
        _refuse(file, f"it has {size:,} bytes, but may have {most_bytes:,}")


def read_json(file: Path) -> dict[str, Any]:
    """A JSON object, which is empty if the file is not there."""
    if not isinstance(value := _parsed(file) if file.exists() else {}, dict):
        _refuse(file, "it does not hold a JSON object")
    return value


def read_json_list(file: Path) -> list[dict[str, Any]]:
    """The same for a list of objects."""
    value = _parsed(file) if file.exists() else []
    if not isinstance(value, list) or not all(isinstance(each, dict) for each in value):
        _refuse(file, "it does not hold a list of JSON objects")
    return value


def _parsed(file: Path) -> Any:
    try:
        return json.loads(_read_text(file))
    except (ValueError, RecursionError, MemoryError) as error:
        _refuse(file, f"it is not JSON that can be parsed ({str(error) or 'too large'})")


def _read_text(file: Path) -> str:
    try:
        check_file(file, MAX_SETTINGS_BYTES)
        return file.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        _refuse(file, str(error))


def _refuse(file: Path, fault: str) -> NoReturn:
    raise ModelError(f"Cannot read {file}: {fault}. Download or save it again.")
