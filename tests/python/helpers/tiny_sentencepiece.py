"""Writes a small random Llama whose tokenizer spells a space as ▁, as SentencePiece does."""

import json
import string

import tiny_models
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers
from tokenizers.processors import TemplateProcessing

USER, BOT, END = "<|user|>", "<|bot|>", "<|end|>"
MARKERS = [USER, BOT, END, "<think>", "</think>"]
HI = [{"role": "user", "content": "Hi"}]

_WORDS = ["▁the", "▁note", "book", "▁tea"]


def template(content="m.content", closing=END, opening=""):
    """`content` is the Jinja for a message's text, and `opening` what the reply starts with."""
    return (
        "{% for m in messages %}{{ '<|user|>' if m.role == 'user' else '<|bot|>' }}"
        f"{{{{ {content} }}}}{closing}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}<|bot|>{opening}{{% endif %}}"
    )


def write(folder, *, spaces="first", special=True, words=(), chat=None, **settings):
    """`spaces` is a scheme of Metaspace, or "prepend" for Llama 2's normalizer.

    `words` are added tokens that are no markers, and `settings` go in tokenizer_config.json.
    """
    backend = Tokenizer(_model())
    if spaces == "prepend":
        steps = [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
        backend.normalizer = normalizers.Sequence(steps)
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=spaces, split=False)
    spelling = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*spelling, decoders.Strip(" ", left=1)])
    backend.post_processor = TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    backend.add_special_tokens(["<unk>", "<s>", "</s>"])
    backend.add_tokens([AddedToken(m, special=special, normalized=False) for m in MARKERS])
    backend.add_tokens([AddedToken(word, normalized=False) for word in words])

    ids = {"vocab_size": backend.get_vocab_size(), "bos_token_id": 1, "eos_token_id": 2}
    tiny_models.write_llama(folder, tokenizer=False, **ids)
    (folder / "generation_config.json").unlink()
    backend.save(str(folder / "tokenizer.json"))
    named = {"bos_token": "<s>", "eos_token": "</s>", "tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(named | settings))
    (folder / "chat_template.jinja").write_text(chat or template())
    return folder


def spelled(folder, ids):
    """The tokens as the vocabulary has them."""
    backend = Tokenizer.from_file(str(folder / "tokenizer.json"))
    return [backend.id_to_token(token) for token in ids]


def _model():
    merges = [(word[:end], word[end]) for word in _WORDS for end in range(1, len(word))]
    merges = [*dict.fromkeys(merges), ("▁note", "book")]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), "▁"]
    tokens += [*string.ascii_letters, *string.digits, *string.punctuation, *map("".join, merges)]
    vocabulary = {token: i for i, token in enumerate(tokens)}
    return models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True, fuse_unk=True)
