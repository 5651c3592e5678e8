"""Spellings, ranks, end tokens, the next token's distribution, and results as tables or pickles."""

import pickle

import numpy as np
import pytest
import tiny_models

import kvfork

TEXT = "Owls hunt 🦉 at night."


def test_parts_of_a_character_have_distinct_spellings(model):
    tokens = model.score(TEXT).tokens
    owl = [f"bytes:\\x{byte:02x}" for byte in "🦉".encode()]
    assert "".join(tokens) == TEXT.replace("🦉", "".join(owl))


def test_a_rank_is_the_place_among_all_the_alternatives(model):
    score = model.score(TEXT, ranks=True, top_logprobs=model.vocab_size)
    listed = ([token for token, _ in top] for top in score.top_logprobs)
    assert score.ranks == [
        1 + x.index(token) for token, x in zip(score.token_ids, listed, strict=True)
    ]
    assert model.score(TEXT, ranks=True, window=4).ranks[:3] == score.ranks[:3]


def test_a_token_with_nothing_before_it_has_no_rank(gpt2):
    score = gpt2.score([5, 6], ranks=True)
    assert (score.ranks[0], score.records()[0]["rank"], score.records()[0]["start"]) == (
        0,
        None,
        None,
    )


def test_the_end_token_is_scored_after_the_text(llama):
    ended = llama.score(TEXT, eos=True)
    assert ended.token_ids == [*llama.score(TEXT).token_ids, llama.eos_token_id]
    assert ended.offsets[-1] == (len(TEXT), len(TEXT))
    assert ended.logprobs[-1] == llama.next_logprobs(TEXT, [llama.eos_token_id])[0, 0]
    assert llama.score(TEXT, eos=tiny_models.END_OF_TEXT).tokens[-1] == tiny_models.END_OF_TEXT
    with pytest.raises(
        kvfork.InputError, match="eos is 2, but must be True or False, or the spelling"
    ):
        llama.score(TEXT, eos=2)


@pytest.mark.parametrize("contexts", [["The key"], ["The key", "The keys"]])
def test_one_text_is_scored_after_each_context(model, contexts):
    assert model.score(" is", context=contexts) == [model.score(" is", context=x) for x in contexts]
    rows = [record["row"] for record in model.surprisal("is", context=contexts)]
    assert rows == list(range(len(contexts)))


def test_the_next_distribution_is_the_one_that_generating_draws_from(model):
    texts = ["Owls hunt", "Why?", [5, 6, 7]]
    whole = model.next_logprobs(texts)
    drawn = model.generate(texts, max_new_tokens=1)
    assert whole.max(axis=1).tolist() == [each.logprobs[0] for each in drawn]
    assert np.array_equal(model.next_logprobs(texts, [9, 3, 9]), whole[:, [9, 3, 9]])
    assert model.next_logprobs(texts, []).shape == (3, 0)


def test_records_are_flat(model):
    score = model.score(TEXT, ranks=True)
    assert score.records()[1] == {
        "token_index": 1,
        "token": score.tokens[1],
        "token_id": score.token_ids[1],
        "start": score.offsets[1][0],
        "end": score.offsets[1][1],
        "logprob": score.logprobs[1],
        "rank": score.ranks[1],
    }
    branches = model.branch(TEXT, {1: [" the", " Why not?"]})
    one, several = branches.records(next_top=2)
    ids, logprobs = branches.next_top(2)
    assert (one["position"], one["option"], [one["token_id"]]) == (1, 0, branches.token_ids[0])
    assert (several["candidate"], several["token_id"]) == (" Why not?", None)
    assert (several["next_token_id_2"], several["next_logprob_2"]) == (ids[1, 1], logprobs[1, 1])


def test_results_survive_a_pickle_and_their_model(llama):
    branches, states = llama.branch(TEXT, 2), llama.hidden(TEXT, layers=[1])
    plain = [
        llama.score(TEXT, ranks=True),
        llama.surprisal(TEXT),
        llama.generate(TEXT, num_beams=2),
    ]
    failed = llama.score([[-5]], errors="return")[0]
    records, pickled = branches.records(), pickle.dumps([branches, states, failed, *plain])
    llama.close()

    branches_again, states_again, failed_again, *plain_again = pickle.loads(pickled)
    assert plain_again == plain
    assert (type(failed_again.error), str(failed_again.error)) == (
        type(failed.error),
        str(failed.error),
    )
    assert np.array_equal(states_again.hidden[1], states.hidden[1])
    assert np.array_equal(branches_again.hidden, branches.hidden)
    assert branches_again.records() == records
    with pytest.raises(kvfork.InputError, match="pickled or copied, and so have no model"):
        branches_again.next_logits()
