"""Oversized and damaged model files, loaded under a cap on memory and processor time."""

import json
import os
import random
import re
import shutil

import pytest
import tiny_models
from safetensors.numpy import load_file
from support import run_python

import kvfork

MODULE = "model.layers.1.self_attn.v_proj"

LOAD_UNDER_CAPS = """
    import resource
    resource.setrlimit(resource.RLIMIT_DATA, (500_000_000, 500_000_000))
    resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
    folder, adapter, learned_prefix = sys.argv[1:]
    try:
        model = kvfork.load(folder, threads=1, memory="4MB", adapter=adapter or None)
        if learned_prefix:
            model.load_learned_prefix(learned_prefix)
        print(json.dumps("accepted"))
    except kvfork.Error as error:
        print(json.dumps(str(error)))
"""


def outcome(folder, *, adapter="", learned_prefix=""):
    message = run_python(LOAD_UNDER_CAPS, folder, adapter, learned_prefix)
    assert len(message) < 1000
    assert message.isprintable()
    return message


@pytest.fixture
def folder(llama_folder, tmp_path):
    return shutil.copytree(llama_folder, tmp_path / "model")


def write_zeros(file, shapes):
    """A safetensors file of any size, which takes no room on the disk."""
    header, end = {}, 0
    for name, (rows, columns) in shapes.items():
        offsets = [end, end := end + 4 * rows * columns]
        header[name] = {"dtype": "F32", "shape": [rows, columns], "data_offsets": offsets}
    write_header(file, json.dumps(header).encode())
    os.truncate(file, file.stat().st_size + end)


def write_header(file, text):
    file.write_bytes(len(text).to_bytes(8, "little") + text)


def write_lora(folder, rank=2, **config):
    name = f"base_model.model.{MODULE}.lora_"
    shapes = {f"{name}A.weight": (rank, 64), f"{name}B.weight": (64, rank)}
    write_zeros(folder / "adapter_model.safetensors", shapes)
    config = {"peft_type": "LORA", "r": rank} | config
    (folder / "adapter_config.json").write_text(json.dumps(config))
    return folder


def test_the_caps_leave_room_for_a_model_that_claims_the_longest_context(folder):
    tiny_models.edit_json(folder / "config.json", max_position_embeddings=2**31 - 1)
    assert outcome(folder) == "accepted"


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("num_hidden_layers", 10**9, "number of layers is 1000000000, and the limit is 1024"),
        ("num_attention_heads", 2**30, "number of heads is 1073741824, and the limit is 1024"),
        ("hidden_size", 2**16 + 1, "hidden size is 65537, and the limit is 65536"),
        ("hidden_size", 2**16, "implies"),
        ("intermediate_size", 2**31 - 1, "the limit is 524288"),
        ("vocab_size", 2**31 - 1, "the limit is 4194304"),
        ("head_dim", 2**30, "at most 512"),
        ("max_position_embeddings", 2**31, "from 1 to 2147483647"),
        ("rms_norm_eps", -1e-5, "from 0 to 1, but is -1e-05"),
        ("rope_theta", 1e-300, "from 1e-09 to 1e+15"),
        ("rope_scaling", {"rope_type": "linear", "factor": 1e300}, '"rope_scaling.factor" must'),
        ("eos_token_id", list(range(4097)), "at most 4096, but is one of 4097"),
        ("model_type", "\n\x1b" * 10**6, "describes the architecture"),
        ("hidden_act", "\n\x1b" * 10**6, "the activation"),
        ("rope_scaling", {"rope_type": "\n\x1b" * 10**6}, "the RoPE type"),
    ],
    ids=lambda value: ascii(value)[:24],
)
def test_a_setting_past_its_limit(folder, key, value, message):
    tiny_models.edit_json(folder / "config.json", **{key: value})
    assert message in outcome(folder)


@pytest.mark.parametrize("name", ["config.json", "generation_config.json", "model.safetensors"])
@pytest.mark.parametrize(
    ("piece", "count", "message"),
    [
        (b"[", 10**6, "nested more than 64 deep"),
        (b"0,", 10**7, "more than 2000000 values"),
        (b"\n", 4 * 10**7, "more than 4000000 line breaks"),
    ],
    ids=["depth", "values", "lines"],
)
def test_json_past_its_limits(folder, name, piece, count, message):
    text = b'{"a": [' + piece * count + b"?"
    if name.endswith(".json"):
        (folder / name).write_bytes(text)
    else:
        write_header(folder / name, text)
    assert message in outcome(folder)
    (folder / name).unlink()


def test_a_file_of_settings_past_its_limit(folder):
    os.truncate(folder / "config.json", 10**11)
    assert "takes 100000000000 bytes, and the limit is 64000000" in outcome(folder)


def test_a_header_past_its_limits(folder):
    file = folder / "model.safetensors"
    file.write_bytes((10**10).to_bytes(8, "little") + b"{")
    os.truncate(file, 10**11)
    assert "the limit is 100000000" in outcome(folder)
    tensor = {"dtype": "F32", "shape": [1] * 33, "data_offsets": [0, 4]}
    write_header(file, json.dumps({"w": tensor}).encode())
    assert "more than 32 numbers in its shape" in outcome(folder)


@pytest.mark.parametrize("write", [tiny_models.write_gpt2, tiny_models.write_llama])
def test_each_missing_tensor_is_named(tmp_path, write):
    file = write(tmp_path, tokenizer=False) / "model.safetensors"
    tensors = load_file(file)
    for missing in tensors:
        rest = {name: values for name, values in tensors.items() if name != missing}
        tiny_models.write_safetensors(file, rest)
        with pytest.raises(kvfork.ModelError, match=f"no tensor .*{missing}"):
            kvfork.load(tmp_path, threads=1)


def test_too_many_shards(folder):
    (folder / "model.safetensors").unlink()
    index = {"weight_map": {f"w{i}": f"{i}.safetensors" for i in range(4097)}}
    (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    assert "more than 4096 shards" in outcome(folder)


def test_weights_or_a_learned_prefix_larger_than_the_machine(folder, tmp_path):
    tokens = 2**31 - 1
    write_zeros(tmp_path / "adapter_model.safetensors", {"prompt_embeddings": (tokens, 1024)})
    config = {"peft_type": "PROMPT_TUNING", "num_virtual_tokens": tokens}
    (tmp_path / "adapter_config.json").write_text(json.dumps(config))
    assert "takes 8.8 TB" in outcome(folder, learned_prefix=tmp_path)
    write_zeros(folder / "model.safetensors", {"lm_head.weight": (tokens, 1024)})
    assert "take 8.8 TB" in outcome(folder)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"rank": 10**8}, "the limit is 8192"),
        ({"lora_alpha": 1e300}, '"lora_alpha" must be a number from'),
        ({"alpha_pattern": {"a" * 1001: 1}}, "at most 1000 bytes"),
        ({"alpha_pattern": {"((a?){170}){170}": 1}}, "at most 1000 bytes"),
        ({"alpha_pattern": {"(?=.*" * 20 + ")" * 20: 1}}, "not a plain regular expression"),
        ({"alpha_pattern": {f"layers.{i}.*": 1 for i in range(10**5)}}, "more than 100000 bytes"),
        ({"alpha_pattern": {"(.*)*x": 1, "(|)" * 40 + "x": 1}}, "accepted"),
    ],
    ids=["rank", "alpha", "long", "counts", "look-aheads", "many", "backtracking"],
)
def test_a_lora_past_its_limits(llama_folder, tmp_path, config, message):
    assert message in outcome(llama_folder, adapter=write_lora(tmp_path, **config))


def test_patterns_match_as_they_do_in_peft(llama_folder, tmp_path):
    def has_rank_from(pattern):
        adapter = write_lora(tmp_path, r=3, rank_pattern={pattern: 2})
        try:
            kvfork.load(llama_folder, adapter=adapter, threads=1, memory="4MB").close()
        except kvfork.ModelError as error:
            if "give it 3" not in str(error):
                raise
            return False
        return True

    spellings = [
        ["model", "^model", "mode", "(?!x).*"],
        ["layers", r"\w+", "(?:h|layers)"],
        ["1", r"\d{1,2}", "[02]", "."],
        ["self_attn", "self.attn", "[a-z_]*?"],
        ["v_proj", "proj", "(q|v)_proj$", "(?=v).+", "v_pro"],
    ]
    generator, matches = random.Random(0), []
    for _ in range(60):
        parts = [generator.choice(choices) for choices in spellings]
        pattern = generator.choice([".", r"\."]).join(parts[generator.randrange(5) :])
        matches.append(re.fullmatch(rf"(.*\.)?({pattern})", MODULE) is not None)
        assert has_rank_from(pattern) == matches[-1], pattern
    assert 10 < sum(matches) < 50
