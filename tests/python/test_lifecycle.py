"""A model serves many threads, and survives cancellation, Ctrl-C, a full cache and a fork."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import tiny_models
from support import BRIEF, DOC, QUESTION, bits, run_python

import kvfork

# A million tokens, which no test waits for.
ENDLESS = {"n": 300, "temperature": 1, "max_new_tokens": 3400, "ignore_eos": True}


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


def test_a_bar_is_drawn_on_request_and_not_when_stderr_is_a_file(llama, capsys):
    llama.generate(DOC, **BRIEF)
    assert capsys.readouterr().err == ""
    llama.generate(DOC, progress=True, **BRIEF)
    assert "Generating" in capsys.readouterr().err
