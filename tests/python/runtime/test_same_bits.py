"""Whatever the batch, threads, budget and cache, a row equals that row alone on a cold engine."""

import random

import pytest
import tiny_models
from support import DOC

import kvfork


def make_prefix(model, kind):
    if kind == "text":
        return model.prefix(DOC[:700])
    if kind == "ids":
        return model.prefix(model.tokenize(DOC)[:97])
    if kind == "vectors":
        return model.prefix(embeddings=tiny_models.random_values("vectors", (11, 64)))
    if kind == "imported":
        return model.import_prefix(model.prefix(DOC[:200]).past_key_values())
    return None


def draw_row(draw):
    sampled = draw.random() < 0.7
    filters = {"top_k": [None, 3, 40], "top_p": [None, 0.8], "min_p": [None, 0.05]}
    choices = {
        "prefix": [None, "text", "ids", "vectors", "imported"],
        "n": [None, 1, 3],
        "max_new_tokens": [1, 7, 40],
        "min_new_tokens": [None, 1],
        "temperature": [0.6, 1.5] if sampled else [None],
        "seed": [0, 1],
        "repetition_penalty": [None, 1.3],
        "presence_penalty": [None, 0.5],
        "frequency_penalty": [None, 0.3],
        "logit_bias": [None, {7: 4.0}],
        "allow": [None, range(200, 450)],
        "stop": [None, ["e"], [" the", "an"]],
        "top_logprobs": [None, 2],
        "draft": [True, False],
    } | {name: values if sampled else [None] for name, values in filters.items()}
    # Starts of one text, so that rows share tokens with each other and with the prefixes.
    prompt = DOC[: draw.choice([3, 90, 400, 900])] + draw.choice(["", " Why?", "book"])
    return prompt, {name: draw.choice(values) for name, values in choices.items()}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("name", ["gpt2_folder", "llama_folder"])
def test_a_row_depends_on_itself_alone(name, dtype, seed, request):
    folder, draw = request.getfixturevalue(name), random.Random(f"{name} {dtype} {seed}")
    rows = [draw_row(draw) for _ in range(24)]

    expected = []
    for prompt, settings in rows:
        with kvfork.load(folder, dtype=dtype, threads=1) as cold:
            prefix = make_prefix(cold, settings["prefix"])
            expected.append(cold.generate(prompt, **settings | {"prefix": prefix, "draft": False}))

    with kvfork.load(folder, dtype=dtype) as measure:
        tight = 5 * make_prefix(measure, "text").nbytes
    memory = [None, tight, tight][seed]
    with kvfork.load(folder, dtype=dtype, threads=draw.choice([2, 3]), memory=memory) as model:
        prefixes = {kind: make_prefix(model, kind) for kind in {row["prefix"] for _, row in rows}}
        for _ in ("cold", "warm"):
            order = draw.sample(range(len(rows)), len(rows))
            columns = {key: [rows[i][1][key] for i in order] for key in rows[0][1]}
            columns["prefix"] = [prefixes[kind] for kind in columns["prefix"]]
            results = model.generate([rows[i][0] for i in order], **columns)
            assert results == [expected[i] for i in order]


def test_a_draw_is_the_same_however_the_prompt_is_split(model):
    settings = {"temperature": 1, "seed": 5, "max_new_tokens": 20, "n": 2}
    expected = model.generate(DOC, **settings)
    for cut in (1, 333, len(DOC)):
        assert model.generate(DOC[cut:], prefix=model.prefix(DOC[:cut]), **settings) == expected
