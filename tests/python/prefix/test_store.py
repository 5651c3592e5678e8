"""The store keeps work between runs, and its faults cost a warning, never an answer."""

import random
import shutil
import warnings

import pytest
import tiny_models
from support import BRIEF, DOC, QUESTION, bits, computed, run_python

import kvfork

pytestmark = pytest.mark.filterwarnings("error::kvfork.StoreWarning")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


def read_and_ask(folder, store, text=DOC, **options):
    """On a new engine: the document's prefix, the tokens computed to read it, and an answer."""
    model = kvfork.load(folder, store=store, threads=2, **options)
    document, work = computed(model, lambda: model.read(text))
    return document.prefix, work, document.ask(QUESTION, **BRIEF)


def test_a_new_process_finds_the_document(llama_folder, store):
    prefix, work, expected = read_and_ask(llama_folder, store)
    assert (work, prefix.stored_at.parent) == (len(prefix), store)
    found = run_python(
        """
        from support import BRIEF, DOC, QUESTION, bits
        model = kvfork.load(sys.argv[1], store=sys.argv[2])
        document = model.read(DOC)
        work, answer = model.stats().computed_tokens, document.ask(QUESTION, **BRIEF)
        print(json.dumps([work, document.prefix.cached_tokens, bits(answer)]))
        """,
        llama_folder,
        store,
    )
    assert found == [0, len(prefix), bits(expected)]


def test_a_new_last_paragraph_costs_only_that_paragraph(llama, llama_folder, store):
    read_and_ask(llama_folder, store, f"{DOC}\n\nThe boat is green.")
    ending = "\n\nOwls hunt at night."
    _, work, answer = read_and_ask(llama_folder, store, DOC + ending)
    assert 0 < work <= len(llama.tokenize(f"{ending}\n\nQuestion:"))
    assert answer == llama.read(DOC + ending).ask(QUESTION, **BRIEF)


def test_one_changed_weight_under_the_same_name_is_a_miss(llama_folder, store, tmp_path):
    folder = shutil.copytree(llama_folder, tmp_path / "model")
    read_and_ask(folder, store)
    tiny_models.change_one_weight(folder)
    prefix, work, answer = read_and_ask(folder, store)
    assert work == len(prefix)
    assert answer == read_and_ask(folder, None)[2]


@pytest.mark.parametrize(
    ("config", "options"), [({"rope_theta": 10000.0}, {}), ({}, {"dtype": "bfloat16"})]
)
def test_another_rope_setting_or_dtype_is_a_miss(llama_folder, store, tmp_path, config, options):
    folder = shutil.copytree(llama_folder, tmp_path / "model")
    read_and_ask(folder, store)
    tiny_models.edit_json(folder / "config.json", **config)
    with kvfork.load(folder, store=store, **options) as model:
        assert model.read(DOC).prefix.cached_tokens == 0
    assert len(kvfork.Store(store).list()) == 2


@pytest.mark.parametrize("damage", ["halved", "flipped", "emptied"])
def test_a_damaged_file_costs_one_warning_and_is_rebuilt(llama_folder, store, damage):
    prefix, _, expected = read_and_ask(llama_folder, store)
    data = bytearray(prefix.stored_at.read_bytes())
    middle = len(data) // 2
    data[middle] ^= 1
    prefix.stored_at.write_bytes({"halved": data[:middle], "flipped": data, "emptied": b""}[damage])
    assert [bool(entry.problem) for entry in kvfork.Store(store).verify()] == [True]

    with pytest.warns(kvfork.StoreWarning, match=prefix.stored_at.name) as caught:
        assert read_and_ask(llama_folder, store)[2] == expected
    assert [warning.filename for warning in caught] == [__file__]
    assert [entry.problem for entry in kvfork.Store(store).verify()] == [None]
    assert read_and_ask(llama_folder, store)[1:] == (0, expected)


def test_a_store_that_cannot_be_written_costs_a_warning(llama_folder, tmp_path):
    (tmp_path / "file").touch()  # Unlike a folder's mode, this stops the superuser too.
    with pytest.warns(kvfork.StoreWarning, match="Cannot write") as caught:
        prefix, _, answer = read_and_ask(llama_folder, tmp_path / "file" / "store")
    assert (len(caught), prefix.stored_at) == (1, None)
    assert answer == read_and_ask(llama_folder, None)[2]


def test_200_held_documents_share_a_budget_that_fits_three(llama, llama_folder, store):
    texts = [tiny_models.prose(200, seed) for seed in range(200)]
    expected, largest = [], 0
    for text in texts:
        with llama.read(text) as document:
            largest = max(largest, llama.stats().held_kv_bytes)
            expected.append(document.ask(QUESTION, **BRIEF))
        llama.clear_cache()

    with kvfork.load(llama_folder, store=store, memory=3 * largest, threads=2) as model:
        documents = [model.read(text) for text in texts]
        for i in random.Random(0).sample(range(200), 200):
            answer, work = computed(
                model, lambda i=i: documents[i].ask(QUESTION, draft=False, **BRIEF)
            )
            assert answer == expected[i]
            assert work < answer.prompt_tokens - len(documents[i].prefix) + 8
            assert model.stats().kv_bytes <= 3 * largest


def test_a_held_document_outlives_its_file(llama, llama_folder, store):
    expected = llama.read(DOC)
    memory = llama.stats().held_kv_bytes * 3 // 2
    with kvfork.load(llama_folder, store=store, memory=memory) as model:
        document = model.read(DOC)
        model.read(tiny_models.prose(450, seed=1))  # This pushes the first out of memory.
        assert model.store.remove(document.prefix.stored_at)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", kvfork.StoreWarning)
            assert document.ask(QUESTION, **BRIEF) == expected.ask(QUESTION, **BRIEF)


def test_the_least_recently_used_go_at_the_cap_and_saved_files_never(llama, llama_folder, store):
    store.mkdir()
    llama.read(DOC).save(store / "mine.kvf")
    limit = (store / "mine.kvf").stat().st_size * 5 // 2
    texts = {word: f"{word} {DOC}" for word in ("First", "Second", "Third")}
    for word in ("First", "Second", "First", "Third"):
        read_and_ask(llama_folder, store, texts[word], store_limit=limit)
    assert [entry.preview.split()[0] for entry in kvfork.Store(store).list()] == ["Third", "First"]
    assert (store / "mine.kvf").exists()


def test_files_are_listed_and_removed_without_a_model(llama_folder, store, tmp_path):
    assert kvfork.Store(store).list() == []
    with kvfork.load(llama_folder, store=store) as model:
        prefix, fingerprint = model.read("The boat\nis green.").prefix, model.info().fingerprint
        path, tokens = prefix.stored_at, len(prefix)
        prefix.save(store / "mine.kvf")

    plain = kvfork.Store(store)
    [entry] = plain.list()
    assert (entry.path, entry.nbytes, entry.tokens) == (path, path.stat().st_size, tokens)
    assert (entry.model, entry.fingerprint) == ("tiny-llama", fingerprint)
    assert (entry.preview, entry.problem) == ("The boat is green.", None)
    assert path.stat().st_mode & 0o777 == 0o600

    with pytest.raises(kvfork.PrefixError, match="mine.kvf"):
        plain.remove("mine.kvf")
    with pytest.raises(kvfork.InputError, match="not in the store"):
        plain.remove(tmp_path / entry.name)
    assert [plain.remove(entry), plain.remove(entry.name)] == [True, False]
    assert [file.name for file in store.iterdir()] == ["mine.kvf"]


def test_there_is_no_store_unless_asked_for(llama, llama_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert (llama.store, llama.prefix("The boat").stored_at) == (None, None)
    with kvfork.load(llama_folder, store=True) as model:
        assert model.prefix("The boat").stored_at.parent == tmp_path / "kvfork" / "store"
        assert model.store.folder == kvfork.Store().folder
