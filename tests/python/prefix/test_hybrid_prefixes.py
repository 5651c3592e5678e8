"""What a model with a recurrent state does with documents, and what it cannot do."""

import pytest
import tiny_models
from support import DOC, computed

import kvfork


@pytest.fixture
def hybrid(hybrid_folder):
    with kvfork.load(hybrid_folder, threads=1) as model:
        yield model


@pytest.mark.parametrize("history", [None, [("Who pays?", "The tenant.")]])
@pytest.mark.parametrize("question", ["Why?", "\n\nWhy?", ":", "'s", [65, 66]])
def test_no_question_reaches_back_into_its_document(hybrid, question, history):
    document = hybrid.read(DOC, instructions="Be brief.")
    answer, work = computed(
        hybrid, lambda: document.ask(question, history=history, max_new_tokens=1)
    )
    assert work == answer.prompt_tokens - len(document.prefix)


def test_keys_and_values_neither_come_nor_go(hybrid):
    with pytest.raises(kvfork.InputError, match="cannot be imported: .* recurrent state"):
        hybrid.import_prefix(object())
    with pytest.raises(kvfork.InputError, match="cannot be exported: .* recurrent state"):
        hybrid.prefix("Owls hunt.").past_key_values()


def test_the_start_token_is_the_text_parts(tmp_path):
    tiny_models.write_hybrid(tmp_path, bos_token_id=7)
    tiny_models.edit_json(tmp_path / "tokenizer.json", post_processor=None)
    tiny_models.edit_json(tmp_path / "tokenizer_config.json", bos_token=None)
    with kvfork.load(tmp_path) as model:
        assert model.tokenize("", bos=True) == [7]
