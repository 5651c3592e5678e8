"""The coroutines give the blocking calls' bits, take no thread to wait, and can be cancelled."""

import asyncio
import inspect
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny_models
from support import BRIEF, DOC, QUESTION, computed

import kvfork

ENDLESS = {"max_new_tokens": 4000, "ignore_eos": True}
SCHEMA = {"properties": {"snowed": {"type": ["boolean", "null"]}}}


def run(coroutine, threads=1):
    async def main():
        asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(threads))
        return await asyncio.wait_for(coroutine, 120)

    return asyncio.run(main())


def is_idle(model):
    return computed(model, lambda: model.score("Owls hunt at night."))[1] < 20 and (
        computed(model, model.stats)[1] == 0
    )


def test_every_method_has_its_coroutine(llama):
    library = llama.library()
    library.put(DOC, name="a")
    for each in (llama, llama.read("A."), llama.branch("A", 1), library, library["a"]):
        methods = dict(inspect.getmembers(type(each), inspect.isfunction))
        public = {name for name in methods if not name.startswith("_")}
        assert {name for name in dir(each.aio) if not name.startswith("_")} == public
        assert all(inspect.iscoroutinefunction(getattr(each.aio, name)) for name in public)


def test_the_results_are_those_of_the_blocking_calls(llama, llama_folder, tmp_path):
    async def work(model, view, wait):
        await wait(view(await wait(view(model).read(DOC))).save(tmp_path / "a.kvf"))
        document = view(await wait(view(model).load_document(tmp_path / "a.kvf")))
        library = view(await wait(view(model).library()))
        await wait(library.put(DOC, name="a"))
        branches = await wait(view(model).branch("The boat is", 3))
        vectors = await wait(view(model).prefix(embeddings=[[0.5] * model.info().hidden_size]))
        calls = [
            document.ask([QUESTION, "Why?"], sources=1, **BRIEF),
            document.choose(QUESTION, ["Yes", "No"]),
            document.extract(SCHEMA),
            library.ask(QUESTION, **BRIEF),
            library.extract(SCHEMA),
            view(model).generate("The", prefix=vectors, regex=" [a-z]{9}"),
            view(model).chat([{"role": "user", "content": "Hi"}], n=2, **BRIEF),
            view(model).score([DOC, "The sea"]),
            view(model).surprisal("The sea is cold."),
        ]
        top = await wait(view(branches).next_top(2))
        return await asyncio.gather(*map(wait, calls)), [part.tolist() for part in top]

    async def at_once(result):
        return result

    with kvfork.load(llama_folder, store=tmp_path / "store") as other:
        found = run(work(other, lambda each: each.aio, lambda call: call))
    assert found == run(work(llama, lambda each: each, at_once))


def test_a_stream_gives_the_whole_text(llama):
    async def deltas():
        return [delta async for delta in await llama.aio.generate("The", stream=True, **BRIEF)]

    found, expected = run(deltas()), llama.generate("The", **BRIEF)
    assert ("".join(delta.text for delta in found), found[-1].result) == (expected.text, expected)


@pytest.mark.parametrize(
    "call",
    [
        lambda model, i, progress: model.aio.generate([i], progress=progress, **ENDLESS),
        lambda model, i, progress: model.aio.score([[i] * 4000] * 2, progress=progress),
        lambda model, i, progress: model.aio.prefix([i] * 4000, progress=progress),
    ],
    ids=["generate", "score", "prefix"],
)
def test_many_calls_wait_on_one_thread_and_are_cancelled(llama, call):
    async def start_and_cancel():
        started, all_started = set(), asyncio.Event()

        def hear(i):
            started.add(i)
            if len(started) == 40:
                loop.call_soon_threadsafe(all_started.set)

        loop = asyncio.get_running_loop()
        calls = [call(llama, i, lambda *_, i=i: hear(i)) for i in range(40)]
        tasks = [asyncio.ensure_future(each) for each in calls]
        await all_started.wait()
        running = sum(not task.done() for task in tasks)
        threads = threading.active_count()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        return running, threads

    threads, files = threading.active_count(), len(os.listdir("/proc/self/fd"))  # noqa: PTH208
    running, threads_meanwhile = run(start_and_cancel())
    assert (running > 10, threads_meanwhile) == (True, threads + 1)
    assert len(os.listdir("/proc/self/fd")) == files  # noqa: PTH208
    assert is_idle(llama)
    assert llama.stats().held_kv_bytes == 0


def test_the_end_of_asyncio_run_leaves_nothing_held(llama):
    async def leave_running():
        tasks = [asyncio.ensure_future(llama.aio.read(f"{i} {DOC}")) for i in range(8)]
        await asyncio.sleep(0)
        return tasks

    tasks = asyncio.run(leave_running())
    assert all(task.cancelled() for task in tasks)
    assert llama.stats().held_kv_bytes == 0


def test_closing_a_stream_stops_its_rows(llama):
    async def read_one():
        stream = await llama.aio.generate("The", stream=True, **ENDLESS)
        await anext(stream)
        await stream.aclose()
        return stream

    stream = run(read_one())
    assert (stream.ag_frame, llama.stats().held_kv_bytes) == (None, 0)


def test_a_cancelled_read_stores_its_finished_part(tmp_path):
    folder = tiny_models.write_llama(tmp_path / "long", max_position_embeddings=32768)

    async def read_some(model):
        def progress(done, total):
            if done:
                task.cancel()

        task = asyncio.ensure_future(model.aio.prefix([7] * 30_000, progress=progress))
        await asyncio.wait([task])
        return task.cancelled()

    with kvfork.load(folder, store=tmp_path / "store", threads=1) as model:
        assert run(read_some(model))
        (part,) = model.store.list()
        assert 0 < part.tokens < 30_000


def test_reads_wait_for_the_memory_of_those_that_are_being_stored(llama, llama_folder, tmp_path):
    """One executor thread starts them all, and none of them is another's watcher."""

    async def read_all(model):
        return await asyncio.gather(*(model.aio.prefix([i] * 600) for i in range(6)))

    memory = llama.prefix([1] * 900).nbytes
    with kvfork.load(llama_folder, store=tmp_path, memory=memory) as model:
        assert all(prefix.stored_at for prefix in run(read_all(model)))


def test_errors_reach_the_caller(llama):
    def refuse(done, total):
        raise ZeroDivisionError

    async def closed_meanwhile():
        task = asyncio.ensure_future(llama.aio.generate([[i] for i in range(99)], **ENDLESS))
        await llama.aio.close()
        await task

    with pytest.raises(kvfork.InputError, match="use max_new_tokens"):
        run(llama.aio.generate("The", max_tokens=1))
    with pytest.raises(kvfork.ContextOverflow):
        run(llama.aio.read(DOC * 10))
    with pytest.raises(ZeroDivisionError):
        run(llama.aio.score(DOC, progress=refuse))
    with pytest.raises(kvfork.Error, match="closed"):
        run(closed_meanwhile())
