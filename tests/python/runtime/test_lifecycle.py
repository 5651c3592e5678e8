"""A model serves many threads, and survives what its process meets: Ctrl-C, forks, caps, exit."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny_models
from support import BRIEF, DOC, QUESTION, bits, run_python

import kvfork

# A million tokens, which no test waits for.
ENDLESS = {"n": 300, "temperature": 1, "max_new_tokens": 3400, "ignore_eos": True}

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs /proc and Linux's limits")


def test_calls_from_many_threads_equal_their_solo_runs(llama, llama_folder):
    def work(model, i):
        settings = BRIEF | {"temperature": 1, "seed": i}
        if i % 3 == 0:
            return model.read(DOC[: 500 * (1 + i % 4)]).ask(f"{QUESTION} {i}", **settings)
        if i % 3 == 1:
            return model.chat([{"role": "user", "content": f"<|eot_id|> {i}"}], **settings)
        return list(model.generate(f"{DOC} {i}", stream=True, **settings))[-1].result

    with ThreadPoolExecutor(12) as pool:
        results = list(pool.map(lambda i: work(llama, i), range(48)))
    with kvfork.load(llama_folder, threads=1) as alone:
        assert results == [work(alone, i) for i in range(48)]
    assert llama.stats().held_kv_bytes == 0


def test_an_abandoned_stream_stops_and_leaves_the_document_cached(llama):
    document = llama.read(DOC)
    held = llama.stats().held_kv_bytes
    for attempt in range(50):
        stream = document.ask(QUESTION, stream=True, **ENDLESS)
        if attempt % 3:
            next(stream)
        if attempt % 2:
            stream.close()
        else:
            del stream
        stopped = llama.stats()
        assert stopped.held_kv_bytes == held
        assert llama.stats().computed_tokens == stopped.computed_tokens
    assert document.ask("Why?", **BRIEF).cached_tokens >= len(document.prefix)


def test_a_stream_outlives_the_release_of_its_prefix(llama):
    with llama.read(DOC) as document:
        expected = document.ask(QUESTION, max_new_tokens=200, ignore_eos=True)
        stream = document.ask(QUESTION, max_new_tokens=200, ignore_eos=True, stream=True)
    llama.clear_cache()
    assert list(stream)[-1].result == expected


@pytest.mark.parametrize(
    "call",
    [
        "model.prefix([7] * 130_000)",
        "model.generate([7] * 130_000)",
        f"model.generate('Go', **{ENDLESS})",
    ],
    ids=["prefix", "prompt", "decoding"],
)
def test_ctrl_c_stops_a_call_and_leaves_the_model_usable(tmp_path, call):
    folder = tiny_models.write_llama(tmp_path, max_position_embeddings=131_072)
    work, held, answer = run_python(
        f"""
        import os, signal, threading, time
        from support import BRIEF, bits
        model = kvfork.load(sys.argv[1], threads=2, memory="2GB")

        def interrupt_once_busy():
            while model.stats().computed_tokens == 0:
                time.sleep(0.001)
            os.kill(os.getpid(), signal.SIGINT)

        threading.Thread(target=interrupt_once_busy).start()
        try:
            {call}
        except KeyboardInterrupt:
            stats, answer = model.stats(), model.generate("The sea", **BRIEF)
            print(json.dumps([stats.computed_tokens, stats.held_kv_bytes, bits(answer)]))
        """,
        folder,
    )
    assert 0 < work < 130_000
    assert held == 0
    assert answer == bits(kvfork.load(folder).generate("The sea", **BRIEF))


def test_a_forked_child_and_its_parent_both_answer(llama, llama_folder):
    answers = run_python(
        f"""
        import os
        from support import BRIEF, DOC, QUESTION, bits
        model = kvfork.load(sys.argv[1], threads=2)
        document = model.read(DOC)
        busy = document.ask("Why?", stream=True, **{ENDLESS})
        next(busy)
        reader, writer = os.pipe()
        if os.fork() == 0:
            os.write(writer, json.dumps(bits(document.ask(QUESTION, **BRIEF))).encode())
            sys.exit()
        os.close(writer)
        busy.close()
        assert os.wait()[1] == 0
        print(json.dumps([json.load(open(reader)), bits(document.ask(QUESTION, **BRIEF))]))
        """,
        llama_folder,
    )
    assert answers == [bits(llama.read(DOC).ask(QUESTION, **BRIEF))] * 2


def test_work_that_can_never_fit_the_budget_fails_alone(llama, llama_folder):
    with kvfork.load(llama_folder, memory=llama.prefix(DOC).nbytes // 2) as model:
        with pytest.raises(kvfork.OutOfMemory, match="memory"):
            model.read(DOC)
        with pytest.raises(kvfork.OutOfMemory, match="Row 1: .*memory"):
            model.generate(["Owls", DOC], **BRIEF)
        small, large = model.generate(["Owls", DOC], errors="return", **BRIEF)
        assert small == llama.generate("Owls", **BRIEF)
        assert isinstance(large.error, MemoryError)


def test_a_row_that_outgrows_the_budget_keeps_what_it_made(llama, llama_folder):
    settings = {"max_new_tokens": 2000, "ignore_eos": True, "errors": "return"}
    with kvfork.load(llama_folder, memory=llama.prefix(DOC).nbytes // 2) as model:
        result = model.generate("Owls", **settings)
    assert isinstance(result.error, kvfork.OutOfMemory)
    assert result.token_ids == llama.generate("Owls", **settings).token_ids[: len(result.token_ids)]


def test_a_closed_model_fails_its_rows_and_later_calls(llama_folder):
    with kvfork.load(llama_folder) as model:
        prefix = model.prefix("The boat")
        stream = model.generate("Go", stream=True, **ENDLESS)
    for call in (lambda: list(stream), lambda: model.generate("Go"), lambda: prefix.hidden):
        with pytest.raises(kvfork.Error, match="closed"):
            call()
    prefix.release()
    model.close()


def test_a_document_keeps_its_model_alive(llama, llama_folder):
    document = kvfork.load(llama_folder).read(DOC)
    assert document.ask(QUESTION, **BRIEF) == llama.read(DOC).ask(QUESTION, **BRIEF)


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.generate("Go", **ENDLESS),
        lambda model: list(model.generate("Go", stream=True, **ENDLESS)),
        lambda model: model.score([[5 + i % 250, 5 + i // 250, *[7] * 3000] for i in range(300)]),
    ],
    ids=["generate", "stream", "score"],
)
def test_closing_ends_a_call_on_another_thread(llama, call):
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(call, llama)
        while llama.stats().computed_tokens == 0 and not running.done():
            time.sleep(0.001)
        llama.close()
        with pytest.raises(kvfork.Error, match="closed"):
            running.result(timeout=120)


@on_linux
def test_prefixes_that_outlive_their_models_keep_no_threads_or_cache(llama_folder):
    threads, mapped, tokens = run_python(
        """
        import os, time
        from support import DOC
        from process import mapped_bytes

        def use_and_close():
            with kvfork.load(sys.argv[1], threads=3, memory="100MB") as model:
                return model.prefix(DOC)

        def threads():
            time.sleep(0.2)  # A thread is listed for a moment after it is joined.
            return len(os.listdir("/proc/self/task"))

        prefixes = [use_and_close() for _ in range(3)]
        before = threads(), mapped_bytes()
        prefixes += [use_and_close() for _ in range(10)]
        same = [prefix.token_ids == prefixes[0].token_ids for prefix in prefixes]
        print(json.dumps([threads() - before[0], mapped_bytes() - before[1], same]))
        """,
        llama_folder,
        environment={"MALLOC_ARENA_MAX": "1"},
    )
    assert threads == 0
    assert mapped < 100e6
    assert all(tokens)


@pytest.mark.parametrize(
    "work",
    [
        "model.generate('Go', max_new_tokens=500, ignore_eos=True)",
        "model.clear_cache(); model.score(DOC, progress=True)",
        "model.stats()",
    ],
    ids=["generate", "score", "stats"],
)
def test_a_program_may_exit_with_a_live_stream_and_a_thread_in_a_call(llama_folder, work):
    assert run_python(
        f"""
        import threading, time
        from support import DOC
        model = kvfork.load(sys.argv[1], threads=2)
        stream = model.read(DOC).ask("Why?", stream=True, **{ENDLESS} | {{"n": 3}})
        next(stream)
        is_under_way = threading.Event()

        def work_for_ever():
            while True:
                {work}
                is_under_way.set()

        class SlowToExit:
            def __del__(self, sleep=time.sleep):
                sleep(0.5)  # The thread returns from its call while the interpreter is ending.

        sys.modules["slow_to_exit"] = SlowToExit()
        threading.Thread(target=work_for_ever, daemon=True).start()
        is_under_way.wait()
        print("true")
        """,
        llama_folder,
    )


def test_two_models_run_at_once_and_close_apart(llama, gpt2, llama_folder):
    models = [llama, gpt2, kvfork.load(llama_folder, dtype="int8", threads=3)]
    prompts = [f"{i} {QUESTION}" for i in range(8)]
    expected = [model.generate(prompts, **BRIEF) for model in models]
    for model in models:
        model.clear_cache()
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(lambda m: m.generate(prompts, **BRIEF), models * 2)) == expected * 2

    with pytest.raises(kvfork.PrefixError, match="another model"):
        models[2].generate("Why?", prefix=llama.prefix(DOC))
    stream = llama.generate(prompts[0], stream=True, **BRIEF)
    models[2].close()
    assert list(stream)[-1].result == expected[0][0]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_workers_of_multiprocessing_answer_as_their_parent(llama, llama_folder, tmp_path, method):
    # A forked worker inherits the model in mid-stream. A spawned one loads its own.
    (tmp_path / "asking.py").write_text(
        "import sys, kvfork\n"
        "from support import BRIEF, DOC, bits\n"
        "document = kvfork.load(sys.argv[1], threads=2).read(DOC)\n"
        "def ask(question):\n"
        "    return bits(document.ask(question, **BRIEF))\n"
    )
    questions = [f"{QUESTION} {i}" for i in range(4)]
    answers = run_python(
        f"""
        import multiprocessing
        sys.path.append(sys.argv[2])
        import asking
        busy = asking.document.ask("Why?", stream=True, **{ENDLESS} | {{"n": 2}})
        next(busy)
        with multiprocessing.get_context({method!r}).Pool(2) as pool:
            answers = pool.map(asking.ask, {questions}, chunksize=1)
        print(json.dumps([*answers, asking.ask({questions[0]!r})]))
        """,
        llama_folder,
        tmp_path,
    )
    expected = [bits(result) for result in llama.read(DOC).ask(questions, **BRIEF)]
    assert answers == [*expected, expected[0]]


def test_a_stream_that_is_printed_to_a_closed_pipe_stops(llama):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb", buffering=0) as pipe, pytest.raises(BrokenPipeError):
        pipe.writelines(d.text.encode() for d in llama.generate("Go", stream=True, **ENDLESS))
    stopped = llama.stats()
    assert stopped.held_kv_bytes == 0
    assert llama.stats().computed_tokens == stopped.computed_tokens


@on_linux
def test_the_defaults_keep_within_the_caps_on_cores_and_address_space(llama, llama_folder):
    threads, budget, answer = run_python(
        """
        import os, resource
        from support import BRIEF, DOC, bits
        from process import mapped_bytes
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes() + 800_000_000,) * 2)
        model = kvfork.load(sys.argv[1])
        info, answer = model.info(), model.generate(DOC, **BRIEF)
        print(json.dumps([info.threads, info.memory_budget, bits(answer)]))
        """,
        llama_folder,
    )
    assert threads == 1
    assert 0 < budget <= 400_000_000
    assert answer == bits(llama.generate(DOC, **BRIEF))


@on_linux
def test_a_call_that_the_system_has_no_memory_for_fails_alone(llama, llama_folder):
    refusals, answers = run_python(
        """
        import resource
        from support import BRIEF, DOC, QUESTION, bits
        from process import mapped_bytes
        model = kvfork.load(sys.argv[1], threads=2, memory="100MB")
        document = model.read(DOC)
        _, hard = resource.getrlimit(resource.RLIMIT_AS)
        refusals, answers = [], []
        for spare in (0, 1 << 18, 1 << 20, 1 << 22):
            resource.setrlimit(resource.RLIMIT_AS, (mapped_bytes() + spare, hard))
            try:
                model.branch([7] * 600, 250)
            except MemoryError as error:
                refusals.append(type(error).__name__)
            resource.setrlimit(resource.RLIMIT_AS, (hard, hard))
            answers.append(bits(document.ask(QUESTION, **BRIEF)))
        print(json.dumps([refusals, answers]))
        """,
        llama_folder,
        environment={"MALLOC_ARENA_MAX": "1"},
    )
    assert len(refusals) == 4
    assert "OutOfMemory" in refusals
    assert answers == [bits(llama.read(DOC).ask(QUESTION, **BRIEF))] * 4


def test_a_bar_is_drawn_on_request_and_not_when_stderr_is_a_file(llama, capsys):
    llama.generate(DOC, **BRIEF)
    assert capsys.readouterr().err == ""
    llama.generate(DOC, progress=True, **BRIEF)
    assert "Generating" in capsys.readouterr().err
