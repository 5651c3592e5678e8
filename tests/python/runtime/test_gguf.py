"""GGUF files, beside folders of the weights that the gguf package reads from them."""

import shutil

import numpy as np
import pytest
import tiny_gguf
import tiny_models
from serving import CHAT, MODEL, serving
from support import AWKWARD, BRIEF, DOC, QUESTION, bits, computed
from test_model_folder_rules import write_lora

import kvfork

TEXT = tiny_models.prose(60)


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tiny_gguf.write(tmp_path_factory.mktemp("gguf"))


def logprobs(source, **options):
    with kvfork.load(source, **options) as model:
        return np.array(model.score(TEXT).logprobs)


@pytest.mark.parametrize(
    "types", [*([name] for name in tiny_gguf.TYPES), tiny_gguf.TYPES], ids="+".join
)
def test_no_weight_is_rounded_again(tmp_path, types):
    file = tiny_gguf.write(tmp_path, types)
    exact = logprobs(tmp_path, dtype="float32")
    if "BF16" in types:  # Its products take their terms in another order.
        np.testing.assert_allclose(logprobs(file, dtype="float32"), exact, rtol=0, atol=1e-4)
    else:
        np.testing.assert_array_equal(logprobs(file, dtype="float32"), exact)
    assert np.abs(logprobs(file) - exact).mean() < 0.05 * exact.std()
    with kvfork.load(file) as model:
        assert model.info().weight_bytes <= 1.15 * file.stat().st_size


def test_dtype_chooses_only_the_arithmetic(file):
    found = {}
    for dtype in ("auto", "bfloat16", "float32"):
        with kvfork.load(file, dtype=dtype) as model:
            info = model.info()
            found[dtype] = tuple(model.score(TEXT).logprobs)
        assert (info.name, info.architecture, info.dtype) == ("tiny.gguf", "llama", dtype)
        assert sorted(info.weights.split(", ")) == ["Q4_K", "Q5_0", "Q6_K"]
    assert len(set(found.values())) == 3


def test_the_tokenizer_template_and_end_tokens_are_the_files(file):
    with kvfork.load(file, dtype="float32") as ours, kvfork.load(file.parent) as twin:
        for text in [DOC, *AWKWARD, "".join(AWKWARD), f"a{tiny_models.END_OF_TURN}"]:
            assert ours.tokenize(text) == twin.tokenize(text)
            assert ours.detokenize(ours.tokenize(text)) == twin.detokenize(twin.tokenize(text))
        assert sorted(ours.info().end_token_ids) == sorted(twin.info().end_token_ids)
        assert bits(ours.read(DOC).ask(QUESTION, **BRIEF)) == bits(
            twin.read(DOC).ask(QUESTION, **BRIEF)
        )


def test_saving_the_store_branching_and_the_server_work_on_it(file, tmp_path):
    with kvfork.load(file, store=tmp_path / "store") as model:
        document = model.read(DOC)
        expected = bits(document.ask(QUESTION, **BRIEF))
        document.save(tmp_path / "saved.kvf")
        ids = model.tokenize(TEXT)
        tried = model.branch(ids, [[token] for token in ids[1:]])
        assert list(tried.logprob) == list(model.score(TEXT).logprobs)
    with kvfork.load(file, store=tmp_path / "store") as model:
        assert bits(model.load_document(tmp_path / "saved.kvf").ask(QUESTION, **BRIEF)) == expected
        model.clear_cache()
        assert computed(model, lambda: model.read(DOC))[1] == 0
        answer = model.chat(CHAT, max_new_tokens=5).text
    with serving(file) as client:
        reply = client.post(
            "/v1/chat/completions", model=MODEL, messages=CHAT, max_tokens=5, temperature=0
        )
    assert reply["choices"][0]["message"]["content"] == answer
    with kvfork.load(file, dtype="bfloat16") as model, pytest.raises(kvfork.Error, match="dtype"):
        model.load_document(tmp_path / "saved.kvf")


def test_a_file_is_known_by_its_content(file, tmp_path):
    blob = shutil.copy(file, tmp_path / "sha256-dde5aa3fc5ff")
    (tmp_path / "generation_config.json").write_text("Another model's.")
    np.testing.assert_array_equal(logprobs(blob), logprobs(file))


def test_any_part_opens_a_split_model_and_a_missing_one_is_named(file, tmp_path):
    tiny_gguf.write(tmp_path, parts=3)
    first, second, third = sorted(tmp_path.glob("*.gguf"))
    for part in (first, third):
        with kvfork.load(part) as split, kvfork.load(file) as whole:
            assert split.info().fingerprint == whole.info().fingerprint
    with pytest.raises(kvfork.ModelError, match="one of 3 parts.*-00001-of-00003.gguf"):
        kvfork.load(shutil.copy(first, tmp_path / "renamed.gguf"))
    third.replace(second)
    with pytest.raises(kvfork.ModelError, match="00002-of-00003.gguf is not the part"):
        kvfork.load(first)
    second.unlink()
    with pytest.raises(kvfork.ModelError, match="00002-of-00003.gguf is missing"):
        kvfork.load(first)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda file: file.add_tokenizer_pre("tomorrow"), "pattern 'tomorrow'.*qwen2"),
        (lambda file: file.kv_data[0].pop("tokenizer.ggml.pre"), "names no split pattern"),
        (lambda file: file.add_tokenizer_model("t5"), "tokenizer of the kind 't5'"),
        (lambda file: file.add_token_types([1, 1]), "Cannot read the tokenizer in .*tiny.gguf"),
        (lambda file: file.add_token_merges(["no such"]), "Cannot read the tokenizer"),
        (lambda file: file.add_type("mmproj"), "projector"),
    ],
)
def test_what_cannot_be_read_is_named(tmp_path, change, message):
    with pytest.raises(kvfork.ModelError, match=message):
        kvfork.load(tiny_gguf.write(tmp_path, change=change))


def test_what_would_round_the_weights_again_is_refused(file, tmp_path):
    with pytest.raises(kvfork.InputError, match="int8.*quantised already.*auto"):
        kvfork.load(file, dtype="int8")
    with pytest.raises(kvfork.InputError, match="adapter cannot be merged.*original model"):
        kvfork.load(file, adapter=write_lora(tmp_path / "lora"))


@pytest.mark.parametrize("method", ["awq", "gptq", "fp8", "mxfp4"])
def test_other_quantised_checkpoints_are_refused_by_name(tmp_path, method):
    tiny_models.write_llama(tmp_path, quantization_config={"quant_method": method})
    with pytest.raises(kvfork.ModelError, match=f"{method}.*Use a GGUF file"):
        kvfork.load(tmp_path)
