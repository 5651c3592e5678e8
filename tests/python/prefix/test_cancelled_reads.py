"""With a store, a read that is cancelled keeps its finished part."""

import pytest
import tiny_models
from support import BRIEF, QUESTION, computed

import kvfork

pytestmark = pytest.mark.filterwarnings("error::kvfork.StoreWarning")

TEXT = tiny_models.prose(9000)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Reading TEXT takes it many steps."""
    folder = tmp_path_factory.mktemp("models") / "long"
    return tiny_models.write_llama(folder, max_position_embeddings=16384)


@pytest.fixture(scope="module")
def expected(folder):
    with kvfork.load(folder, threads=2) as model:
        return model.read(TEXT).ask(QUESTION, **BRIEF)


def interrupt_read(folder, store, fraction, text=TEXT):
    """How many tokens had been reported as done."""
    reports = []

    def progress(done, total):
        if done >= fraction * total:
            reports.append(done)
            raise KeyboardInterrupt

    with kvfork.load(folder, store=store, threads=1) as model:
        with pytest.raises(KeyboardInterrupt):
            model.read(text, progress=progress)
        assert model.stats().held_kv_bytes == 0
    [done] = reports
    return done


def test_the_next_run_goes_on_from_the_last_interruption(folder, expected, tmp_path):
    for fraction in (0.1, 0.8):
        done = interrupt_read(folder, tmp_path, fraction)
        [part] = kvfork.Store(tmp_path).verify()
        assert part.tokens >= done
        assert part.problem is None

    with kvfork.load(folder, store=tmp_path, threads=2) as model:
        document, work = computed(model, lambda: model.read(TEXT))
        assert work == len(document.prefix) - part.tokens
        assert document.ask(QUESTION, **BRIEF) == expected
        assert [entry.path for entry in model.store.list()] == [document.prefix.stored_at]


def test_an_interruption_at_the_very_end_keeps_all_but_is_no_document(llama_folder, tmp_path):
    done = interrupt_read(llama_folder, tmp_path, 1, "The boat is green.")
    [part] = kvfork.Store(tmp_path).list()
    assert part.tokens == done

    with kvfork.load(llama_folder, store=tmp_path) as model:
        with pytest.raises(kvfork.PrefixError, match="document"):
            model.load_document(part.path)
        document, work = computed(model, lambda: model.read("The boat is green."))
        assert (work, document.prefix.stored_at) == (0, part.path)
        assert len(model.load_document(part.path).prefix) == done
