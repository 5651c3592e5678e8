"""/v1/embeddings gives the library's vectors."""

import json
import shutil

import numpy as np
import pytest
import tokenizers
from openai.types import CreateEmbeddingResponse
from serving import MODEL, serving

import kvfork
from kvfork.server.defaults import Defaults

TEXTS = ["Owls hunt at night.", "The sea is cold"]


@pytest.fixture(scope="module")
def pooled(llama_folder):
    with serving(llama_folder, defaults=Defaults(pooling="last")) as server:
        yield server


def embed(server, **body):
    reply = server.post("/v1/embeddings", **body)
    return CreateEmbeddingResponse.model_validate(reply, strict=True)


def vectors(reply):
    assert [x.index for x in reply.data] == list(range(len(reply.data)))
    return [x.embedding for x in reply.data]


def test_texts_and_ids_give_the_librarys_bits_in_either_encoding(pooled, llama):
    expected = llama.embed(TEXTS, pooling="last").tolist()
    ids = [llama.tokenize(text) for text in TEXTS]
    for given in (TEXTS, ids):
        reply = embed(pooled, input=given)
        assert vectors(reply) == expected
        assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(map(len, ids))
        assert vectors(embed(pooled, input=given[0])) == expected[:1]
    # The client asks for base64, and decodes it.
    assert vectors(pooled.openai.embeddings.create(model=MODEL, input=TEXTS)) == expected
    (packed,) = pooled.post("/v1/embeddings", input="a", encoding_format="base64")["data"]
    assert isinstance(packed["embedding"], str)


def test_dimensions_keeps_the_first_numbers_at_length_one(pooled):
    (whole,) = vectors(embed(pooled, input=TEXTS[0]))
    (short,) = vectors(embed(pooled, input=TEXTS[0], dimensions=8))
    np.testing.assert_allclose(short, np.array(whole[:8]) / np.linalg.norm(whole[:8]), rtol=1e-6)
    assert vectors(embed(pooled, input=TEXTS[0], dimensions=len(whole))) == [whole]


@pytest.mark.parametrize(
    ("body", "param", "message"),
    [
        ({"input": "a", "dimensions": 65}, "dimensions", "have 64"),
        ({"input": ["a", ""]}, "input", "empty"),
        ({"input": [99999]}, "input", "99999"),
        ({"input": [7] * 5000}, "input", "longer than the model's context length"),
        ({"input": ["a"] * 1025}, "input", "1,024"),
    ],
)
def test_bad_input_is_named(pooled, body, param, message):
    error = pooled.refusal("/v1/embeddings", **body)
    assert error["param"] == param
    assert message in error["message"]


def test_a_model_with_no_pooling_names_the_flag(server):
    assert "--pooling" in server.refusal("/v1/embeddings", input="a")["message"]


def test_usage_counts_the_instruction_and_the_closing_token(llama_folder, tmp_path):
    folder = shutil.copytree(llama_folder, tmp_path / "embedder")
    settings = {"prompts": {"query": "Find this: "}, "default_prompt_name": "query"}
    (folder / "config_sentence_transformers.json").write_text(json.dumps(settings))
    (folder / "modules.json").write_text('[{"type": "Transformer", "path": ""}]')
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        single="$A end", special_tokens=[("end", 0)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    with kvfork.load(folder, threads=1) as model:
        ids = [*model.tokenize(f"Find this: {TEXTS[0]}"), 0]
    with serving(folder, defaults=Defaults(pooling="last")) as server:
        of_text, of_ids = (embed(server, input=given) for given in (TEXTS[0], ids))
    assert vectors(of_text) == vectors(of_ids)
    assert of_text.usage.prompt_tokens == of_ids.usage.prompt_tokens == len(ids)
