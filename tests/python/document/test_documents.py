"""A document is computed once, and its questions are independent."""

import pytest
import tiny_models
from support import BRIEF, DOC, QUESTION, computed, reference_tokenizer
from tiny_models import END_OF_TURN

import kvfork

OPENING = "Document:\nThe boat is green.\n\nQuestion: "


def test_twenty_questions_compute_their_document_once(model):
    questions = [f"{QUESTION} ({i})" for i in range(20)]
    document, reading = computed(model, lambda: model.read(DOC))
    answers, asking = computed(model, lambda: document.ask(questions, max_new_tokens=1))
    length = len(document.prefix)
    assert reading == length
    assert all(answer.cached_tokens >= length for answer in answers)
    assert asking <= sum(answer.prompt_tokens - length for answer in answers)

    again, reading = computed(model, lambda: model.read(DOC))
    assert (reading, again.prefix.cached_tokens) == (0, length)


def test_asking_neither_changes_nor_copies_the_document(model):
    document = model.read(DOC)
    prefix, held = document.prefix, model.stats().held_kv_bytes
    before = len(prefix), prefix.nbytes, prefix.hidden.tobytes()

    first, other, again = (document.ask(q, **BRIEF) for q in (QUESTION, "Why?", QUESTION))
    assert first == again != other
    assert (len(prefix), prefix.nbytes, prefix.hidden.tobytes()) == before
    assert model.stats().held_kv_bytes == held
    assert model.stats().kv_bytes < 2 * held


def test_an_answer_is_the_same_cold_warm_and_reloaded(model, tmp_path):
    with model.read(DOC) as document:
        ids = document.tokenize(QUESTION)
        cold, warm = document.ask(QUESTION, **BRIEF), document.ask(QUESTION, **BRIEF)
        document.save(tmp_path / "doc.kvf")
    model.clear_cache()
    reloaded = model.load_document(tmp_path / "doc.kvf").ask(QUESTION, **BRIEF)
    model.clear_cache()
    uncached = model.generate(ids, **BRIEF)
    assert uncached.cached_tokens == 0
    assert cold == warm == reloaded == uncached


def test_a_chat_model_sees_the_document_in_its_template(llama):
    document = llama.read("The boat is green.", instructions="Be brief.")
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": f"{OPENING}What is green?"},
        {"role": "assistant", "content": "The boat."},
        {"role": "user", "content": "Why? "},
    ]
    assert document.tokenize("What is green?") == llama.tokenize_chat(messages[:2])
    history = [("What is green?", "The boat.")]
    assert document.ask("Why? ", history=history, **BRIEF) == llama.chat(messages, **BRIEF)


def test_a_base_model_sees_a_form(gpt2):
    document = gpt2.read("The boat is green.", instructions="Be brief.")
    earlier = kvfork.Generation(" The boat.", [], [], [], "stop", 0, 0)
    assert document.tokenize("Why?", history=[("What?", earlier)]) == gpt2.tokenize(
        f"Be brief.\n\n{OPENING}What?\nAnswer: The boat.\n\nQuestion: Why?\nAnswer:"
    )


def test_a_base_models_answer_stops_at_the_next_question(gpt2_folder, tmp_path):
    tokenizer = reference_tokenizer(gpt2_folder)
    prompt = tokenizer.encode(f"{OPENING}Why?\nAnswer:").ids
    script = prompt[1:] + tokenizer.encode(" Owls.\n\nQuestion: Who?").ids
    with kvfork.load(tiny_models.write_gpt2(tmp_path, script=script)) as model:
        answer = model.read("The boat is green.").ask("Why?")
    assert (answer.text, answer.finish_reason) == (" Owls.", "stop")


@pytest.mark.parametrize(
    "system_turn",
    [
        "{{ raise_exception('No system role') if messages[0].role == 'system' }}",
        "",
        "{{ messages[0].content if messages | length == 2 }}",
    ],
    ids=["refused", "dropped", "moved"],
)
def test_instructions_reach_a_model_whose_template_has_no_steady_system_turn(tmp_path, system_turn):
    turns = "{% for m in messages if m.role != 'system' %}[{{ m.content }}]{% endfor %}"
    (tiny_models.write_llama(tmp_path) / "chat_template.jinja").write_text(system_turn + turns)
    with kvfork.load(tmp_path) as model:
        ids = model.read("The boat is green.", instructions="Be brief.").tokenize("Why?")
        assert model.detokenize(ids) == f"[Be brief.\n\n{OPENING}Why?]"


def test_special_tokens_stay_text_everywhere_in_a_document(llama, llama_folder):
    def ids_with(word):
        return llama.read(word, instructions=word).tokenize(word, history=[(word, word)])

    end = reference_tokenizer(llama_folder).token_to_id(END_OF_TURN)
    ids = ids_with(END_OF_TURN)
    assert ids.count(end) == ids_with("tea").count(end)
    assert llama.detokenize(ids, skip_special_tokens=True).count(END_OF_TURN) == 5


def test_a_document_and_its_questions_may_be_token_ids(model):
    text, question = (model.tokenize(s, bos=False) for s in ("The boat is green.", "Why?"))
    as_ids, as_text = model.read(text).tokenize(question), model.read("The boat is green.")
    assert model.detokenize(as_ids) == model.detokenize(as_text.tokenize("Why?"))


def test_a_released_document_frees_its_memory_and_says_so(llama):
    with llama.read(DOC) as document:
        llama.clear_cache()
        assert llama.stats().held_kv_bytes >= document.prefix.nbytes
    llama.clear_cache()
    assert llama.stats().kv_bytes == 0
    with pytest.raises(kvfork.PrefixError, match="released"):
        document.ask(QUESTION)


def test_a_document_that_is_dropped_is_released(llama):
    llama.read(DOC).ask([QUESTION, ""], errors="return", **BRIEF)
    assert llama.stats().held_kv_bytes == 0


def test_bad_documents_and_questions_are_named(gpt2, llama):
    document = llama.read(DOC)
    for call, message in [
        (lambda: llama.read(" \n"), "the document is empty"),
        (lambda: llama.read([DOC, DOC]), "read takes one text"),
        (lambda: llama.read(DOC, instructions=["Be brief."]), "instructions is"),
        (lambda: llama.read(DOC, template_args={"when": object()}), "JSON data"),
        (lambda: gpt2.read(DOC, template_args={"a": 1}), "no chat template"),
        (lambda: gpt2.read(DOC * 2), "1,?024"),
        (lambda: document.ask([QUESTION, " "]), "Row 1: the question is empty"),
        (lambda: document.ask(QUESTION, history=["Hi", "Yo"]), r"\(question, answer\) pairs"),
        (lambda: document.ask(QUESTION, truncate="left"), "only generate and score truncate"),
    ]:
        with pytest.raises(kvfork.InputError, match=message):
            call()


def test_padded_questions_equal_their_rows(model):
    document, options = model.read("The boat is green."), ["Yes", "No"]
    padded, mask = [[0, 0, 65, 66], [67, 68, 69, 0]], [[0, 0, 1, 1], [1, 1, 1, 0]]
    rows = [[65, 66], [67, 68, 69]]
    assert document.ask(padded, attention_mask=mask, **BRIEF) == document.ask(rows, **BRIEF)
    assert document.choose(padded, options, attention_mask=mask) == document.choose(rows, options)
