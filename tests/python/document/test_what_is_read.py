"""A text that cannot be what the caller meant is refused before any work, and a vast one soon."""

from pathlib import Path

import pytest
import tiny_models
from support import BRIEF, DOC

import kvfork
from kvfork._text.tokenizer import Tokenizer

NAMES = ["docs/acme.pdf", "lease.TXT", "lease.txt\n", "/etc/lease", "~/notes", "../a/b.xyz"]
NAMES += [
    r"C:\Users\Ada\My old lease.docx",
    "my old lease.pdf",
    "Annual Report Of The Mill 2024.pdf",
]
NAMES += ["https://example.com/a?b=1", "s3://bucket/key", "www.example.com"]
NAMES += ["Copy of the signed lease.docx", "My Documents/tax return 2024.pdf", "main.cpp"]
NAMES += ["/home/ada/My Documents/lease", "example.com/terms", '"docs/acme.pdf"']
TEXTS = ["Ada", "3.14", "and/or", "1/2.5", "Ada pays.", "The terms are all in docs/acme.pdf"]
TEXTS += ["https://example.com is down", "a.txt\nb.txt", "// a comment", "We use Node.js"]
TEXTS += ["Q/A notes. Ada pays. More: notes.txt", "賃料は毎月払う。詳細は別紙.pdf"]


@pytest.mark.parametrize("name", NAMES, ids=str)
def test_a_files_name_is_not_read_as_a_document(gpt2, name):
    with pytest.raises(kvfork.InputError, match=r"the text itself.*Path\(name\)"):
        gpt2.read(name)
    assert gpt2.stats().computed_tokens == 0
    ids = gpt2.read(str(name), literal=True).prefix.token_ids
    assert str(name) in gpt2.detokenize(ids)


def test_text_is_read_even_if_a_file_has_its_name(gpt2, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("Ada").write_text("Bo")
    for text in TEXTS:
        assert text in gpt2.detokenize(gpt2.read(text).prefix.token_ids)


def test_a_document_is_read_only_if_a_question_fits(model):
    around = len(model.read([7]).tokenize("a")) - 1
    longest = [7] * (model.context_length - around)
    before = model.stats().computed_tokens
    with pytest.raises(kvfork.ContextOverflow, match="shortest question needs.*shorten it"):
        model.read([*longest, 7])
    assert model.stats().computed_tokens == before
    assert model.read(longest).ask("a").prompt_tokens == model.context_length


@pytest.fixture
def tokenised(monkeypatch):
    """The lengths of the strings that have been tokenised."""
    lengths, encoding = [], Tokenizer.encoding

    def counting(self, text, **options):
        lengths.append(len(text))
        return encoding(self, text, **options)

    monkeypatch.setattr(Tokenizer, "encoding", counting)
    return lengths


def test_little_of_a_vast_text_is_tokenised_to_refuse_it(tmp_path, tokenised):
    tiny_models.write_llama(tmp_path, max_position_embeddings=1 << 20)
    spaces, turns = " " * 20_000_000, [{"role": "user", "content": DOC}] * 3000
    with kvfork.load(tmp_path) as model:
        calls = [(model.generate, spaces), (model.score, spaces), (model.chat, turns)]
        for call, text in [*calls, (model.read, f"a{spaces}b")]:
            with pytest.raises(kvfork.ContextOverflow, match="characters.*shorten it"):
                call(text)
    assert sum(tokenised) < 300_000


def test_truncating_tokenises_little_more_than_it_keeps(model, tokenised):
    vast, end = f"{DOC} " * 2000, f"{DOC} " * 20
    cut = model.generate(vast, truncate="left", **BRIEF)
    score = model.score("Owls", context=vast, truncate="left")
    assert sum(tokenised) < len(vast) / 10

    exact = model.generate(end, truncate="left", **BRIEF)
    assert (cut.logprobs, cut.prompt_tokens) == (exact.logprobs, exact.prompt_tokens)
    assert score.logprobs == model.score("Owls", context=end, truncate="left").logprobs
    assert exact.truncated_tokens + exact.prompt_tokens == len(model.tokenize(end))
    for result in (cut, score):
        whole = 100 * len(model.tokenize(end))
        assert result.truncated_tokens + cut.prompt_tokens == pytest.approx(whole, rel=0.01)
