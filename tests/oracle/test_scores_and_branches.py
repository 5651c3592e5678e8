"""Candidates, scores and choices, against transformers run on each sequence alone."""

import random

import pytest
import torch
from reference import assert_close, logits, logprobs_along
from texts import prose, random_ids

LOGIT_TOLERANCE = 2e-3


@pytest.mark.parametrize("name", ["gpt2", "smollm2", "llama3.2", "mistral-window-24"])
def test_each_candidate_is_what_its_prefix_and_it_give_alone(twins, name):
    pair, draw = twins(name), random.Random(name)
    ids = random_ids(40)
    counts = {0: 1, 15: 2, 16: 1, 30: 0, 39: 3}
    candidates = {
        t: [draw.sample(range(pair.ours.vocab_size), 1 + 2 * i) for i in range(count)]
        for t, count in counts.items()
    }
    branches = pair.ours.branch(torch.tensor(ids), candidates)
    assert len(branches) == sum(counts.values())

    ours, (_, top) = branches.next_logits(), branches.next_top(5)
    for row, (position, option) in enumerate(branches.index):
        own = candidates[position][option]
        sequence = torch.tensor([ids[: position + 1] + own])
        theirs = pair.theirs(sequence, logits_to_keep=len(own) + 1, output_hidden_states=True)
        logprobs = theirs.logits[0].log_softmax(-1)
        assert_close(ours[row], theirs.logits[0, -1], LOGIT_TOLERANCE)
        assert_close(top[row], logprobs[-1].topk(5).values)
        assert_close(branches.hidden[row], theirs.hidden_states[-1][0, -1], LOGIT_TOLERANCE)
        assert_close(branches.logprob[row], logprobs[range(len(own)), own].sum(), LOGIT_TOLERANCE)


@pytest.mark.parametrize("name", ["gpt2", "llama3.2"])
def test_a_count_takes_transformers_likeliest_among_the_allowed(twins, name):
    pair, ids, allow = twins(name), random_ids(12), torch.arange(100, 400)
    branches = pair.ours.branch(ids, 4, allow=allow)
    expected = logits(pair.theirs, ids, len(ids)).log_softmax(-1)[:, allow].topk(4)
    assert branches.token_ids == allow[expected.indices].reshape(-1, 1).tolist()
    assert_close(branches.logprob, expected.values.flatten())


@pytest.mark.parametrize("name", ["gpt2", "smollm2"])
def test_a_score_has_transformers_tokens_offsets_and_logprobs(twins, name):
    pair, text = twins(name), prose(3) + "\n\nÇa va, 日本? 🙂"
    encoded = pair.tokenizer(text, return_offsets_mapping=True)
    ids, score = encoded.input_ids, pair.ours.score(text, top_logprobs=3)
    assert (score.token_ids, score.offsets) == (ids, encoded.offset_mapping)
    expected = logprobs_along(pair.theirs, pair.tokenizer("<|endoftext|>").input_ids, ids)
    assert_close(score.logprobs, expected[range(len(ids)), ids])
    tops = [[value for _, value in top] for top in score.top_logprobs]
    assert_close(tops, expected.topk(3).values)


def test_gpt2s_merges_across_the_seam_keep_options_comparable(twins):
    pair, context, options = twins("gpt2"), "She opened the note", ["book", "s", " again"]
    joined = [pair.tokenizer.tokenize(context + option)[3:] for option in options]
    assert joined == [["Ġnotebook"], ["Ġnotes"], ["Ġnote", "Ġagain"]]
    alone = [pair.tokenizer(option).input_ids for option in options]
    after_context = logits(pair.theirs, pair.tokenizer(context).input_ids, 1)[0].log_softmax(-1)
    expected = after_context[[token for (token,) in alone]]

    scores, branches = (
        pair.ours.score(options, context=context, context_separator=""),
        pair.ours.branch(context, {3: options}),
    )
    assert [score.token_ids for score in scores] == branches.token_ids == alone
    assert [score.merged for score in scores] == branches.merged.tolist() == [True, True, False]
    assert_close([score.logprob for score in scores], expected)
    assert_close(branches.logprob, expected)


def test_a_space_left_on_gpt2s_context_does_not_sink_the_score(twins):
    pair = twins("gpt2")
    assert pair.tokenizer.tokenize("We drank some ")[-1] == "Ġ"
    left, moved = pair.ours.score(["tea", " tea"], context=["We drank some ", "We drank some"])
    assert left.token_ids == moved.token_ids == pair.tokenizer(" tea").input_ids
    assert left.logprob == moved.logprob


def test_windows_are_separate_passes_that_bos_opens(twins):
    pair, ids, bos = twins("llama3.2"), random_ids(40), 1
    parts = [(0, 0, 16), (12, 16, 28), (24, 28, 40)]  # Start, first scored, end.
    expected = [
        logprobs_along(pair.theirs, [bos, *ids[start:first]], ids[first:end])[
            range(end - first), ids[first:end]
        ]
        for start, first, end in parts
    ]
    assert_close(pair.ours.score(ids, bos=True, window=16, stride=12).logprobs, torch.cat(expected))


def test_an_option_is_the_start_of_the_assistants_turn(twins):
    pair, text, question, options = twins("smollm2"), prose(2), "Who is there?", ["A sailor", "No"]
    messages = [{"role": "user", "content": f"Document:\n{text}\n\nQuestion: {question}"}]
    prompt = pair.tokenizer.apply_chat_template(messages, add_generation_prompt=True).input_ids
    answers = [pair.tokenizer(option).input_ids for option in options]
    expected = torch.stack(
        [logprobs_along(pair.theirs, prompt, ids)[range(len(ids)), ids].sum() for ids in answers]
    )
    choice = pair.ours.read(text).choose(question, options)
    assert_close(choice.logprobs, expected)
    assert_close(choice.probabilities, expected.softmax(-1))
