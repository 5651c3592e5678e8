"""Loading a folder, and what is said when it cannot be loaded."""

import json

import pytest
import tiny_models
from support import BRIEF, DOC, run_python

import kvfork


def test_info_describes_the_model_and_the_machine(llama):
    info, system = llama.info(), kvfork.system_info()
    assert (info.name, info.dtype, info.device, info.threads) == ("tiny-llama", "float32", "cpu", 2)
    assert (info.layers, info.kv_heads, info.head_dim, info.hidden_size) == (2, 2, 32, 64)
    assert (llama.context_length, llama.vocab_size) == (4096, info.vocab_size)
    assert info.isa == system.isa
    assert {system.isa, "scalar"} <= set(system.supported_isas)
    assert system.version == kvfork.__version__


def test_auto_follows_the_checkpoint(tmp_path):
    folder = tiny_models.write_llama(tmp_path, dtype="bfloat16")
    assert kvfork.load(folder).info().dtype == "bfloat16"
    assert kvfork.load(str(folder), dtype="float32").info().dtype == "float32"


@pytest.mark.parametrize(
    ("memory", "size"),
    [(5_000_000, 5_000_000), (5e6, 5_000_000), ("0.5GB", 500_000_000), ("8 MiB", 8 * 2**20)],
)
def test_sizes_are_bytes_or_strings(llama_folder, memory, size):
    # The engine may round down to whole pages.
    assert 0.98 * size < kvfork.load(llama_folder, memory=memory).info().memory_budget <= size


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"memory": "lots"}, "memory is 'lots'.*4GB"),
        ({"memory": 100}, "memory"),
        ({"store_limit": -1}, "store_limit is -1"),
        ({"threads": 0}, "threads is 0"),
        ({"context_length": 0}, "context_length is 0"),
        ({"context_length": 4097}, "4,?096"),
        ({"dtype": "float8"}, "float8.*bfloat16"),
        ({"device": "abacus"}, "abacus.*cpu"),
        ({"revision": "main"}, "is a folder"),
        ({"adapter": "./no-such-adapter"}, "no folder no-such-adapter"),
    ],
)
def test_a_bad_option_is_named(llama_folder, options, message):
    with pytest.raises(kvfork.Error, match=message):
        kvfork.load(llama_folder, **options)


def test_an_overflow_says_when_a_longer_context_can_be_had(llama_folder, gpt2):
    with kvfork.load(llama_folder, context_length=64) as model:
        for call in (model.read, model.generate, model.score):
            with pytest.raises(kvfork.ContextOverflow, match="holds 64.*context_length .* 4096"):
                call(DOC)
    with pytest.raises(kvfork.ContextOverflow, match="holds 1024; .* in a library$"):
        gpt2.read(DOC * 2)


def test_a_mistyped_folder_is_not_taken_for_an_id(llama_folder):
    for source in (f"{llama_folder}s", llama_folder / "nested", "./models/llama", "a/b/c"):
        with pytest.raises(kvfork.ModelError, match="There is no folder"):
            kvfork.load(source)
    with pytest.raises(kvfork.ModelError, match="not a GGUF file. Give the model's folder"):
        kvfork.load(llama_folder / "model.safetensors")


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"model_type": "mamba", "architectures": ["MambaForCausalLM"]}, "(?i)mamba.*llama"),
        ({"rope_scaling": {"rope_type": "axial", "factor": 2.0}}, "axial"),
        ({"intermediate_size": 96}, "96"),
    ],
)
def test_an_unsupported_or_inconsistent_config_is_named(tmp_path, config, message):
    tiny_models.edit_json(tiny_models.write_llama(tmp_path) / "config.json", **config)
    with pytest.raises(kvfork.ModelError, match=message):
        kvfork.load(tmp_path)


@pytest.mark.parametrize(
    "name", ["model.safetensors", "config.json", "tokenizer.json", "tokenizer_config.json"]
)
def test_a_cut_file_is_named(tmp_path, name):
    file = tiny_models.write_llama(tmp_path) / name
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(kvfork.ModelError, match=f"{name}|the tokenizer in"):
        kvfork.load(tmp_path)


def test_an_adapter_is_merged_and_changes_the_fingerprint(llama, llama_folder, tmp_path):
    module = "base_model.model.model.layers.0.self_attn.v_proj"
    tensors = {
        f"{module}.lora_A.weight": tiny_models.random_values("A", (2, 64)),
        f"{module}.lora_B.weight": tiny_models.random_values("B", (64, 2)),
    }
    tiny_models.write_safetensors(tmp_path / "adapter_model.safetensors", tensors)
    (tmp_path / "adapter_config.json").write_text('{"peft_type": "LORA", "r": 2, "lora_alpha": 2}')
    with kvfork.load(llama_folder, adapter=tmp_path) as tuned:
        assert tuned.info().fingerprint != llama.info().fingerprint
        assert tuned.generate("The sea", **BRIEF) != llama.generate("The sea", **BRIEF)


def test_plain_generation_imports_nothing_heavy(gpt2_folder):
    imported = run_python(
        """
        kvfork.load(sys.argv[1]).read("The boat is green.").ask("Why?", max_new_tokens=1)
        print(json.dumps(list(sys.modules)))
        """,
        gpt2_folder,
    )
    heavy = {"numpy", "jinja2", "tqdm", "huggingface_hub", "torch", "asyncio", "sqlite3"}
    assert heavy.isdisjoint(imported)


def test_a_device_warning_points_at_the_caller(gpt2_folder, monkeypatch):
    monkeypatch.setattr(kvfork._native.Model, "take_warnings", lambda _: ["A card is busy."])
    with pytest.warns(kvfork.DeviceWarning) as caught:
        kvfork.load(gpt2_folder, threads=1).close()
    assert [warning.filename for warning in caught] == [__file__]


def test_extra_end_tokens_join_the_models_own(gpt2_folder, gpt2):
    end = gpt2.vocab_size - 1
    native = kvfork._native.Model(gpt2_folder, threads=1, extra_end_tokens=[5, end, 10**6, -1])
    assert native.info.end_tokens == [end, 5]


def test_a_model_names_its_folder_and_its_start_and_end_tokens(llama_folder, tmp_path):
    named = json.loads((llama_folder / "tokenizer_config.json").read_text())
    with kvfork.load(llama_folder, store_limit="1MB") as model:
        assert (model.folder, model.store_limit) == (llama_folder, 10**6)
        assert model.detokenize([model.bos_token_id]) == named["bos_token"]
        assert model.detokenize([model.eos_token_id]) == named["eos_token"]
    with kvfork.load(tiny_models.write_llama(tmp_path, tokenizer=False)) as bare:
        assert (bare.bos_token_id, bare.eos_token_id) == (None, bare.info().end_token_ids[0])
