"""What HTTP costs, and what one client's long read costs another's stream."""

import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import kvfork
from bench import workloads
from bench.harness import Harness, WrongWork, random_text, random_texts
from bench.report import Figure
from bench.server import Client, served
from bench.shapes import LLAMA_1B, Shape
from bench.workloads import DOCUMENT_TOKENS

_ASK = workloads.ask(16)
_EVERY_TOKEN = {"ignore_eos": True, "draft": False}


def http_part(harness: Harness, shape: Shape = LLAMA_1B) -> Iterator[Figure]:
    text = random_text(DOCUMENT_TOKENS, shape.vocab)
    flags = ("--dtype", "bfloat16", "--threads", harness.threads)
    with served(harness.model_source(shape), *flags) as client:
        gap, tokens, seconds, path = _stream_during_read(client, text, shape.vocab)
        what = (
            f"{shape.name}: a stream's longest gap while another client reads {len(text):,} tokens"
        )
        basis = f"{tokens} tokens in the {seconds:.1f} s of the read"
        yield Figure("http", what, gap, 1, "{:.2f} s", basis)

        with harness.load(shape) as model:
            document = model.read(text, progress=False)
            # The server's cache cannot be cleared, so each turn has questions of its own.
            count = len(_ASK.prompt_tokens)
            questions = random_texts([*_ASK.prompt_tokens] * harness.repeats, shape.vocab)
            turns = [
                _ask_both_ways(client, path, document, questions[first : first + count])
                for first in range(0, len(questions), count)
            ]
    remote, local = map(min, zip(*turns, strict=True))
    what = f"{shape.name}, `ask16`: time through HTTP over the library's"
    yield Figure("http", what, remote / local, 1.1, "{:.3f}", f"{remote:.2f} s and {local:.2f} s")


def _ask_both_ways(
    client: Client, path: str, document: kvfork.Document, questions: list[list[int]]
) -> tuple[float, float]:
    settings = {"max_new_tokens": _ASK.new_tokens[0], **_EVERY_TOKEN}
    start = time.perf_counter()
    remote = client.call("POST", f"{path}/ask", {"questions": questions, **settings})["data"]
    middle = time.perf_counter()
    local = document.ask(questions, progress=False, **settings)
    end = time.perf_counter()
    for found, answer in zip(remote, local, strict=True):
        if (found["token_ids"], found["logprobs"]) != (answer.token_ids, answer.logprobs):
            raise WrongWork("The server's answer is not the library's.")
        if (found["cached_tokens"], answer.cached_tokens) != (DOCUMENT_TOKENS, DOCUMENT_TOKENS):
            raise WrongWork("A question took more or less from the cache than its document.")
    return middle - start, end - middle


def _stream_during_read(
    client: Client, text: list[int], vocab: int
) -> tuple[float, int, float, str]:
    """The longest gap, the tokens that came, the read's seconds, and the new document's path."""
    other = [(text[0] + 1) % vocab] * 16
    body = {"questions": other, "max_new_tokens": 100_000, **_EVERY_TOKEN}
    with (
        closing(client.events(client.read(other) + "/ask", body)) as stream,
        ThreadPoolExecutor(1) as reader,
    ):
        next(stream)
        start = last = time.perf_counter()
        reading = reader.submit(client.read, text)
        gap, tokens = 0.0, 0
        for delta in stream:
            now = time.perf_counter()
            gap, last, tokens = max(gap, now - last), now, tokens + len(delta["token_ids"])
            if reading.done():
                return gap, tokens, now - start, reading.result()
    raise WrongWork("The stream ended before the read did.")
