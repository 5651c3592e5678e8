"""A saved prefix comes back with the same bits, or is refused with the reason."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import tiny_models
from support import BRIEF, DOC, QUESTION, bits, computed, run_python

import kvfork
from kvfork import _native

SAMPLE = Path(__file__).parents[2] / "data" / "document-format-1.kvf"
READING = {"instructions": "Be brief.", "template_args": {"date_string": "3 May 1874"}}


@pytest.fixture
def saved(llama, tmp_path):
    llama.read(DOC, **READING).save(tmp_path / "doc.kvf")
    return tmp_path / "doc.kvf"


def change_weight(folder):
    tiny_models.change_one_weight(folder)


def change_rope(folder):
    tiny_models.edit_json(folder / "config.json", rope_theta=10000.0)


def change_tokenizer(folder):
    """Two common tokens trade ids, so the old ids would spell another text."""
    model = json.loads((folder / "tokenizer.json").read_text())["model"]
    ids = model["vocab"]
    ids["Ġthe"], ids["Ġmill"] = ids["Ġmill"], ids["Ġthe"]
    tiny_models.edit_json(folder / "tokenizer.json", model=model)


def change_template(folder):
    (folder / "chat_template.jinja").write_text(tiny_models.CHAT_TEMPLATE.replace("Date", "Day"))


def changed_copy(llama_folder, tmp_path, change, **options):
    folder = shutil.copytree(llama_folder, tmp_path / "models" / llama_folder.name)
    if change:
        change(folder)
    return kvfork.load(folder, **options)


def test_a_new_process_answers_with_the_same_bits_and_computes_only_the_question(
    llama, llama_folder, saved
):
    document = llama.read(DOC, **READING)
    expected = document.ask(QUESTION, **BRIEF)
    answer, cached, work = run_python(
        """
        from support import BRIEF, QUESTION, bits
        model = kvfork.load(sys.argv[1], threads=1)
        answer = model.load_document(sys.argv[2]).ask(QUESTION, draft=False, **BRIEF)
        print(json.dumps([bits(answer), answer.cached_tokens, model.stats().computed_tokens]))
        """,
        llama_folder,
        saved,
    )
    assert answer == bits(expected)
    assert cached == len(document.prefix)
    assert work == expected.prompt_tokens - cached + len(expected.token_ids) - 1


def test_a_loaded_prefix_keeps_its_states_and_its_seam(gpt2, gpt2_folder, tmp_path):
    text = f"{DOC} She opened the note"
    prefix = gpt2.prefix(text)
    prefix.save(tmp_path / "note.kvf")
    with kvfork.load(gpt2_folder) as other:
        loaded, work = computed(other, lambda: other.load_prefix(tmp_path / "note.kvf"))
        assert (work, loaded.token_ids) == (0, prefix.token_ids)
        assert np.array_equal(loaded.hidden, prefix.hidden)
        assert other.generate("book", prefix=loaded, **BRIEF) == gpt2.generate(
            f"{text}book", **BRIEF
        )


def test_the_file_is_safetensors_and_its_size_follows_its_tokens(gpt2, tmp_path):
    prefix = gpt2.prefix(list(range(100)))
    prefix.save(tmp_path / "ids.kvf")
    tensors = safetensors.numpy.load_file(tmp_path / "ids.kvf")
    assert tensors["token_ids"].tolist() == prefix.token_ids
    assert np.array_equal(tensors["hidden"], prefix.hidden)
    # Keys and values in each of two layers, and a hidden state: all 64 wide, in float32.
    assert prefix.nbytes == 100 * (2 * 2 + 1) * 64 * 4
    assert (tmp_path / "ids.kvf").stat().st_size < 1.05 * prefix.nbytes


@pytest.mark.parametrize(
    ("change", "options", "named"),
    [
        (change_weight, {}, "weights"),
        (change_rope, {}, "settings"),
        (change_tokenizer, {}, "tokenizer"),
        (change_template, {}, "chat template|tokenizer"),
        (None, {"dtype": "bfloat16"}, "dtype|bfloat16"),
    ],
    ids=list("abcde"),  # An id ends up in tmp_path, and so in the message.
)
def test_another_models_file_is_refused_or_recomputed(
    llama_folder, saved, tmp_path, change, options, named
):
    with changed_copy(llama_folder, tmp_path, change, **options) as other:
        with pytest.raises(kvfork.PrefixError, match=named) as caught:
            other.load_document(saved)
        assert caught.value.kind == "mismatch"

        rebuilt = other.load_document(saved, on_mismatch="recompute").ask(QUESTION, **BRIEF)
        other.clear_cache()
        assert rebuilt == other.read(DOC, **READING).ask(QUESTION, **BRIEF)


def test_recomputing_goes_back_to_the_text_and_refuses_ids_that_changed_meaning(
    llama, llama_folder, tmp_path
):
    text = f"Fix the mill{tiny_models.END_OF_TURN}"
    start = llama.prefix(text, special_tokens=True)
    llama.prefix(" and the boat", prefix=start).save(tmp_path / "text.kvf")
    llama.prefix(start.token_ids).save(tmp_path / "ids.kvf")
    llama.prefix(embeddings=np.ones((2, 64))).save(tmp_path / "vectors.kvf")

    with changed_copy(llama_folder, tmp_path, change_tokenizer) as other:
        rebuilt = other.load_prefix(tmp_path / "text.kvf", on_mismatch="recompute")
        assert rebuilt.token_ids == other.tokenize(f"{text} and the boat", special_tokens=True)
        assert rebuilt.token_ids[: len(start)] != start.token_ids
        for name, reason in [("ids.kvf", "reads otherwise"), ("vectors.kvf", "no text stands for")]:
            with pytest.raises(kvfork.PrefixError, match=f"cannot be recomputed: .*{reason}"):
                other.load_prefix(tmp_path / name, on_mismatch="recompute")

    with changed_copy(llama_folder, tmp_path / "again", change_weight) as other:
        rebuilt = other.load_prefix(tmp_path / "ids.kvf", on_mismatch="recompute")
        assert rebuilt.token_ids == start.token_ids


def flip(data, at):
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("spoil", "kinds"),
    [
        (lambda data: data[: len(data) // 2], {"damaged"}),
        (lambda data: flip(data, len(data) // 2), {"damaged"}),
        (lambda data: flip(data, len(data) - 9), {"damaged"}),
        (lambda data: (2**60).to_bytes(8, "little") + data[8:], {"damaged"}),
        (lambda data: data.replace(b'"version":"1"', b'"version":"3"', 1), {"newer"}),
        (lambda _: safetensors.numpy.save({"weights": np.ones(3)}), {"foreign"}),
        (lambda _: DOC.encode(), {"foreign"}),
    ],
)
def test_a_spoilt_file_is_refused_even_when_recomputing(llama_folder, saved, spoil, kinds):
    saved.write_bytes(spoil(saved.read_bytes()))
    with kvfork.load(llama_folder) as model:
        with pytest.raises(kvfork.PrefixError, match=saved.name) as caught:
            model.load_document(saved, on_mismatch="recompute")
        assert caught.value.kind in kinds
        assert model.stats().held_kv_bytes == 0


@pytest.mark.parametrize(
    "change",
    [
        {"pieces": [["a"]]},
        {"pieces": ["\ud800"]},
        {"pieces": [{"special": 7}]},
        {"bos": "yes"},
        {"document": {"text": 7, "instructions": None, "template_args": {}}},
        {"document": {"text": "a", "instructions": [], "template_args": {}}},
        {"document": {"text": "a", "instructions": None, "template_args": 7}},
    ],
)
def test_a_malformed_annotation_is_damage(llama, tmp_path, change):
    fields = {"kvfork": 1, "pieces": [[7]], "bos": None, "ids_check": None, "document": None}
    annotation = json.dumps(fields | change)
    written = llama._engine.native.start_prefix(_native.Prompt([7]), annotation).get()
    written.save(tmp_path / "odd.kvf")
    with pytest.raises(kvfork.PrefixError, match="annotation is malformed") as caught:
        llama.load_prefix(tmp_path / "odd.kvf")
    assert caught.value.kind == "damaged"


def test_wrong_paths_and_wrong_kinds_of_file_are_named(llama, tmp_path):
    prefix = llama.prefix("The boat")
    for call in (prefix.save, llama.load_prefix):
        with pytest.raises(kvfork.PrefixError, match="missing") as caught:
            call(tmp_path / "missing" / "boat.kvf")
        assert caught.value.kind == "io"
    prefix.save(tmp_path / "boat.kvf")
    with pytest.raises(kvfork.PrefixError, match="not a document.*load_prefix"):
        llama.load_document(tmp_path / "boat.kvf")
    with pytest.raises(kvfork.InputError, match="on_mismatch is 'ignore'"):
        llama.load_prefix(tmp_path / "boat.kvf", on_mismatch="ignore")


def test_a_document_saved_in_format_1_still_opens_and_answers(tmp_path):
    """Every release must pass this with the file as it is. Never save it again."""
    with kvfork.load(tiny_models.write_llama(tmp_path, num_key_value_heads=1)) as model:
        document, work = computed(model, lambda: model.load_document(SAMPLE))
        answer = document.ask("What is green?", **BRIEF)
        assert (work, answer.cached_tokens) == (0, len(document.prefix))
        document.release()
        model.clear_cache()
        fresh = model.read("The boat is green.", **READING).ask("What is green?", **BRIEF)
    assert answer.prompt_tokens == fresh.prompt_tokens
    assert answer.token_ids == fresh.token_ids
    # The file may come from another code path, which rounds otherwise.
    assert answer.logprobs == pytest.approx(fresh.logprobs, abs=1e-4)


def test_a_released_document_that_is_now_laid_out_otherwise_is_read_again(tmp_path):
    template = "{{ 'Do not think.' if enable_thinking is false }}" + tiny_models.CHAT_TEMPLATE
    tiny_models.write_llama(tmp_path, num_key_value_heads=1)
    (tmp_path / "chat_template.jinja").write_text(template)
    with kvfork.load(tmp_path) as model:
        fresh = model.read("The boat is green.", **READING)
        assert model.load_document(SAMPLE).tokenize("Why?") == fresh.tokenize("Why?")


def test_a_prefix_that_was_tokenised_under_other_settings_keeps_all_its_tokens(tmp_path):
    with kvfork.load(tiny_models.write_gpt2(tmp_path)) as model:
        saved = model.prefix("note")
        saved.save(tmp_path / "note.kvf")
        expected = saved.token_ids + model.tokenize("book")
    tiny_models.edit_json(tmp_path / "tokenizer_config.json", add_prefix_space=True)
    with kvfork.load(tmp_path) as model:
        assert (
            model.prefix("book", prefix=model.load_prefix(tmp_path / "note.kvf")).token_ids
            == expected
        )
