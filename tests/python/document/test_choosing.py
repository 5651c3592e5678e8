"""Options scored as a document's answer."""

import math

import pytest
import tiny_models
from support import DOC, QUESTION, computed

import kvfork

OPTIONS = ["Monday", "the miller's daughter", "yes"]


@pytest.mark.parametrize(("name", "gap"), [("gpt2", " "), ("llama", "")])
@pytest.mark.parametrize("history", [None, [("Who pays?", "The tenant.")]])
def test_an_option_is_scored_just_where_an_answer_starts(name, gap, history, request):
    model = request.getfixturevalue(name)
    document = model.read(DOC)
    choice = document.choose(QUESTION, OPTIONS, history=history)

    answers = [model.tokenize(gap + option, bos=False) for option in OPTIONS]
    scores = model.score(answers, context=document.tokenize(QUESTION, history=history))
    assert choice.logprobs == [score.logprob for score in scores]
    assert choice.best == OPTIONS[choice.index]
    assert choice.logprobs[choice.index] == max(choice.logprobs)
    weights = [math.exp(logprob) for logprob in choice.logprobs]
    assert choice.probabilities == pytest.approx([weight / sum(weights) for weight in weights])


def test_an_option_has_the_bits_of_the_same_answer_generated(model):
    document = model.read(DOC)
    answer = document.ask(QUESTION, max_new_tokens=1)
    choice = document.choose(QUESTION, [[(answer.token_ids[0] + 1) % 256], answer.token_ids])
    assert (choice.best, choice.logprobs[1]) == (answer.token_ids, answer.logprobs[0])


def test_options_are_one_list_or_a_list_for_each_question(model):
    document, questions = model.read(DOC), [QUESTION, "Why?"]
    assert document.choose([], OPTIONS) == []
    assert document.choose(questions, OPTIONS) == [document.choose(q, OPTIONS) for q in questions]
    assert document.choose(questions, [OPTIONS, ["a"]]) == [
        document.choose(QUESTION, OPTIONS),
        document.choose("Why?", ["a"]),
    ]


def test_the_document_is_not_computed_again_and_the_question_only_once(model):
    document = model.read(DOC)
    _, work = computed(model, lambda: document.choose(QUESTION, [[1], [2], [3]]))
    assert work == len(document.tokenize(QUESTION)) - len(document.prefix)


def test_a_model_with_no_tokenizer_chooses_among_ids(tmp_path):
    with kvfork.load(tiny_models.write_gpt2(tmp_path, tokenizer=False)) as model:
        choice = model.read([1, 2]).choose([3], [[4], [5, 6]])
        assert choice.logprobs == [s.logprob for s in model.score([[4], [5, 6]], context=[1, 2, 3])]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("Yes", "options is 'Yes', but must be a list"),
        ([], "one or more answers"),
        (["Yes", ""], "Row 0: option 1 is empty"),
        (["Yes", None], "option 1 is None"),
        ([["a"], ["b"], ["c"]], "options has 3 values, but the call has 2 rows"),
        ([["a"], ["b", DOC]], "Row 1: .*option 1 have .* tokens, but the model's context holds"),
    ],
)
def test_bad_options_are_named(gpt2, options, message):
    with pytest.raises(kvfork.InputError, match=message):
        gpt2.read(DOC).choose([QUESTION, "Why?"], options)


def test_a_bad_question_can_carry_its_error_while_the_others_run(gpt2):
    document = gpt2.read(DOC)
    bad, good = document.choose([" ", QUESTION], OPTIONS, errors="return")
    assert (bad.best, bad.index, type(bad.error)) == (None, None, kvfork.InputError)
    assert good == document.choose(QUESTION, OPTIONS)


def test_an_option_follows_an_empty_thought_that_earlier_answers_lack(tmp_path):
    (tiny_models.write_llama(tmp_path) / "chat_template.jinja").write_text(
        "{% for m in messages %}[{{ m.role }}]\n{{ m.content }}{% endfor %}[assistant]\n<|eom_id|>"
    )
    with kvfork.load(tmp_path) as model:
        document = model.read("Owls hunt.")
        as_ids = [model.tokenize(option, bos=False) for option in OPTIONS]
        assert document.choose("Why?", OPTIONS).logprobs == document.choose("Why?", as_ids).logprobs
