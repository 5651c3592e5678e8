"""Views of one model that reuse nothing of each other's."""

import pytest
from support import BRIEF, DOC, QUESTION, bits, computed

import kvfork


def test_a_partition_gives_the_same_bits_and_reuses_only_its_own_work(llama):
    plain = llama.generate(DOC, **BRIEF)
    for name in ("alice", "bob", "Ålice"):
        cold = llama.partition(name).generate(DOC, **BRIEF)
        assert (bits(cold), cold.cached_tokens) == (bits(plain), 0)
    assert llama.partition("alice").generate(DOC, **BRIEF).cached_tokens == plain.prompt_tokens


def test_rows_that_run_together_share_nothing_across_partitions(llama):
    def together():
        streams = [llama.partition(n).generate(DOC, stream=True, max_new_tokens=1) for n in "abc"]
        return [list(stream)[-1].result for stream in streams]

    results, tokens = computed(llama, together)
    assert tokens == 3 * results[0].prompt_tokens


def test_a_stored_document_comes_back_in_its_own_partition_alone(llama_folder, tmp_path):
    with kvfork.load(llama_folder, store=tmp_path) as model:
        answer = model.partition("alice").read(DOC).ask(QUESTION, **BRIEF)
    with kvfork.load(llama_folder, store=tmp_path) as model:
        assert model.read(DOC).prefix.cached_tokens == 0
        assert model.partition("bob").read(DOC).prefix.cached_tokens == 0
        alice = model.partition("alice")
        document, tokens = computed(model, lambda: alice.read(DOC))
        assert tokens == 0
        model.clear_cache()
        again = document.ask(QUESTION, **BRIEF)
        assert (bits(again), again.cached_tokens) == (bits(answer), len(document.prefix))
        assert len(alice.store.list()) == 3


def test_a_prefix_is_refused_in_another_partition(llama):
    prefix, bob = llama.partition("alice").prefix(DOC), llama.partition("bob")
    for use in (bob.generate, bob.score, bob.prefix, llama.generate):
        with pytest.raises(kvfork.PrefixError, match="another partition"):
            use(" and then", prefix=prefix)


@pytest.mark.parametrize("name", ["", None, 7, "\ud800"])
def test_a_bad_name_is_refused(llama, name):
    with pytest.raises(kvfork.InputError, match="name"):
        llama.partition(name)
