"""How time and memory grow at ten times the usual candidates, documents and stored files.

The model is tiny, so that its work hides nothing of the bookkeeping's. Each size runs in a process
of its own.
"""

import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from random import Random

import kvfork
from bench.harness import Harness, WrongWork, in_new_process, peak_memory
from bench.report import Figure
from bench.scaling import SLACK
from bench.server import served
from bench.shapes import TINY

_DOCUMENT_TOKENS = 256
_POSITIONS = 1000
_TRIALS = 20  # Of each operation on a store. The fastest counts.


@dataclass(frozen=True)
class _Cost:
    amount: float
    unit: str
    flat: bool = False  # Whether the job needs no more at the larger size.


_Costs = dict[str, _Cost]


def candidates_part(harness: Harness) -> Iterator[Figure]:
    return _tenfold(harness, "candidates", "candidates", _branch, 16 * _POSITIONS)


def documents_part(harness: Harness) -> Iterator[Figure]:
    yield from _tenfold(harness, "documents", "documents in a model", _hold, 100)
    yield from _tenfold(harness, "documents", "documents on a server", _shelve, 100)


def library_part(harness: Harness) -> Iterator[Figure]:
    return _tenfold(harness, "library", "documents in a library", _use_library, 1000)


def stored_files_part(harness: Harness) -> Iterator[Figure]:
    return _tenfold(harness, "stored-files", "files in a store", _use_store, 100)


def _tenfold(
    harness: Harness, part: str, things: str, measure: Callable[[Harness, int], _Costs], usual: int
) -> Iterator[Figure]:
    harness.model_source(TINY)
    few, many = (in_new_process(measure, harness, count) for count in (usual, 10 * usual))
    for name, small in few.items():
        large, most = many[name], SLACK * (1 if small.flat else 10)
        what = f"{10 * usual:,} {things} over {usual:,}: {name}"
        basis = f"{large.amount:,.1f} {large.unit} and {small.amount:,.1f} {small.unit}"
        yield Figure(part, what, large.amount / small.amount, most, "{:.1f}", basis)


def _branch(harness: Harness, candidates: int) -> _Costs:
    with harness.load(TINY) as model:
        text = _ids(0, _POSITIONS)
        model.branch(text, 1, progress=False).next_top(5)  # Imports, scratch and the text's pages.
        before = peak_memory()
        ids, _ = model.branch(text, candidates // _POSITIONS, progress=False).next_top(5)
        if len(ids) != candidates:
            raise WrongWork("A candidate is missing from the result.")
        return {"memory": _Cost((peak_memory() - before) / 1e6, "MB")}


def _hold(harness: Harness, count: int) -> _Costs:
    with harness.load(TINY) as model:
        model.read(_ids(-1), progress=False).ask("Why?", max_new_tokens=4, progress=False)
        before, start = peak_memory(), time.perf_counter()
        documents = [model.read(_ids(number), progress=False) for number in range(count)]
        for document in documents:
            _check_reused(document.ask("Why?", max_new_tokens=4, progress=False).cached_tokens)
        for document in documents:
            document.release()
        return {
            "time to read, ask and release each": _since(start),
            "memory": _Cost((peak_memory() - before) / 1e6, "MB"),
        }


def _shelve(harness: Harness, count: int) -> _Costs:
    question = {"questions": "Why?", "max_new_tokens": 4}
    with served(harness.model_source(TINY), "--threads", harness.threads) as client:
        resident = partial(client.metric, "process_resident_memory_bytes")
        client.call("POST", f"{client.read(_ids(-1))}/ask", question)
        before, start = resident(), time.perf_counter()
        paths = [client.read(_ids(number)) for number in range(count)]
        for path in paths:
            _check_reused(client.call("POST", f"{path}/ask", question)["data"][0]["cached_tokens"])
        if len(client.call("GET", "/v1/documents")["data"]) != count + 1:
            raise WrongWork("A document is missing from the server's list.")
        grown = resident() - before
        for path in paths:
            client.call("DELETE", path)
        return {
            "time to read, ask, list and delete each": _since(start),
            "memory": _Cost(grown / 1e6, "MB"),
        }


def _use_library(harness: Harness, count: int) -> _Costs:
    with (
        tempfile.TemporaryDirectory(dir=harness.models_folder) as scratch,
        harness.load(TINY) as model,
    ):
        (folder := Path(scratch, "documents")).mkdir()
        for number in range(count):
            (folder / f"{number}.txt").write_text(_words(number, 600))
        library, start = model.library(Path(scratch, "library.db")), time.perf_counter()
        library.put(folder, progress=False)
        costs = {"time to put their folder": _since(start)}

        def fastest(work: Callable[[int], object]) -> float:
            return min(_time(partial(work, number)) for number in range(_TRIALS))

        def search(number: int) -> None:
            if not library.search(_words(-number, 8)):
                raise WrongWork("A search found nothing.")

        putting = fastest(lambda n: library.put(_words(count + n, 600), name=f"new {n}"))
        costs["time to put one more"] = _Cost(putting, "ms", flat=True)
        costs["time to search"] = _Cost(fastest(search), "ms")
        removal = _time(lambda: (library.remove("0.txt"), search(1)))
        costs["time to remove one, and search again"] = _Cost(removal, "ms")
        return costs | {"peak memory": _Cost(peak_memory() / 1e6, "MB")}


def _words(seed: int, count: int) -> str:
    """Their frequencies follow Zipf's law, so most searches have a word of every document."""
    dice = Random(str(seed))
    return " ".join(f"w{int(50_000 ** dice.random())}" for _ in range(count))


def _time(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return _since(start).amount


def _use_store(harness: Harness, files: int) -> _Costs:
    with tempfile.TemporaryDirectory(dir=harness.models_folder) as scratch:
        store = kvfork.Store(Path(scratch, "store"))
        _fill(harness, store, files)
        fresh, later = (range(files + n * _TRIALS, files + (n + 1) * _TRIALS) for n in (0, 1))
        with harness.load(TINY, store=store) as model:
            lookup = min(_time_reading(model, n, stored=True) for n in range(_TRIALS))
            write = min(_time_reading(model, number, stored=False) for number in fresh)
        listing = min(_time_listing(store, files + _TRIALS) for _ in range(5))
        sizes = [entry.nbytes for entry in store.list()]
        # Files differ by a few bytes, and the change log is allowed 128 for each.
        limit = sum(sizes) + 128 * len(sizes) + sizes[0] // 2
        with harness.load(TINY, store=store, store_limit=limit) as model:
            eviction = min(_time_reading(model, number, stored=False) for number in later)
        _time_listing(store, files + _TRIALS)  # One file went for each that came.
    return {
        "time to load one": _Cost(lookup, "ms", flat=True),
        "time to miss one and write it": _Cost(write, "ms"),
        "the same, when it evicts another": _Cost(eviction, "ms"),
        "time to list them": _Cost(listing, "ms"),
        "peak memory": _Cost(peak_memory() / 1e6, "MB", flat=True),
    }


def _fill(harness: Harness, store: kvfork.Store, files: int) -> None:
    """Through a folder that stays empty, where writing costs the same for every file."""
    store.folder.mkdir()
    with harness.load(TINY, store=store.folder.with_name("new")) as model:
        for number in range(files):
            shutil.move(model.prefix(_ids(number), progress=False).stored_at, store.folder)
            model.clear_cache()


def _time_reading(model: kvfork.Model, number: int, *, stored: bool) -> float:
    model.clear_cache()
    ids, start = _ids(number), time.perf_counter()
    with model.prefix(ids, progress=False) as prefix:
        elapsed = _since(start).amount
        if prefix.stored_at is None or (prefix.cached_tokens == len(ids)) != stored:
            raise WrongWork("The store did not keep a text, or did not find it again.")
    return elapsed


def _time_listing(store: kvfork.Store, expected: int) -> float:
    start = time.perf_counter()
    if (found := len(store.list())) != expected:
        raise WrongWork(f"The store has {found} files, not {expected}.")
    return _since(start).amount


def _ids(seed: int, length: int = _DOCUMENT_TOKENS) -> list[int]:
    return Random(str(seed)).choices(range(TINY.vocab - 1), k=length)


def _check_reused(cached_tokens: int) -> None:
    if cached_tokens < _DOCUMENT_TOKENS:
        raise WrongWork("A question computed its document again.")


def _since(start: float) -> _Cost:
    return _Cost(1000 * (time.perf_counter() - start), "ms")
