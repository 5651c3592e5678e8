"""Loading by id, against a Hub of our own on the loopback interface."""

import hashlib
import json
import shutil
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import numpy as np
import pytest
import safetensors.numpy
import tiny_gguf
import tiny_models
from support import BRIEF, bits, run_python
from test_model_folder_rules import write_lora

import kvfork

COMMIT = "c0ffee" + "0" * 34
LOAD = """
    from support import BRIEF, bits
    try:
        model = kvfork.load(sys.argv[1], **json.loads(sys.argv[2]))
        answer = bits(model.generate([1, 2, 3], **BRIEF))
        used_client = "huggingface_hub.file_download" in sys.modules
        print(json.dumps([model.info().name, answer, model.has_chat_template, used_client]))
    except (kvfork.ModelError, UserWarning) as error:
        print(json.dumps(str(error)))
"""


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(self.answer())

    def do_HEAD(self):
        self.answer()

    def answer(self):
        status, headers, body = self.route(urlsplit(self.path).path.strip("/").split("/"))
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        return body

    def route(self, parts):
        listing = parts[:2] == ["api", "models"]
        if faults := self.server.faults["listing" if listing else "file"]:
            return faults.pop(0)
        name = "/".join(parts[2:4] if listing else parts[:2])
        files = self.server.repositories.get(name)
        if files is None:
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        if parts[5 if listing else 3] not in ("main", COMMIT):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        if listing:
            siblings = [{"rfilename": file} for file in files]
            return 200, {}, json.dumps({"id": name, "sha": COMMIT, "siblings": siblings}).encode()
        if name == "test/gated":
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        file = "/".join(parts[4:])
        if file not in files:
            return 404, {}, b""  # As a mirror answers, with no word of what is missing.
        self.server.fetched.add(file)
        tag = hashlib.sha256(files[file]).hexdigest()
        return 200, {"X-Repo-Commit": COMMIT, "ETag": f'"{tag}"'}, files[file]

    def log_message(self, *arguments):
        pass


def files_of(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def sharded(files):
    tensors = safetensors.numpy.load(files.pop("model.safetensors"))
    shard_of = {name: f"model-0000{i % 2}.safetensors" for i, name in enumerate(tensors)}
    for shard in set(shard_of.values()):
        held = {name: tensor for name, tensor in tensors.items() if shard_of[name] == shard}
        files[shard] = safetensors.numpy.save(held)
    return files | {"model.safetensors.index.json": json.dumps({"weight_map": shard_of}).encode()}


@pytest.fixture
def hub(llama_folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.repositories, server.fetched = {"test/llama": files_of(llama_folder)}, set()
        server.faults = {"listing": [], "file": []}  # Replies that come before any true one.
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def in_new_process(hub, tmp_path):
    def run(code, *arguments, port=hub.server_port, **environment):
        defaults = {
            "HF_ENDPOINT": f"http://127.0.0.1:{port}",
            "HF_HOME": str(tmp_path / "home"),
            "HF_HUB_CACHE": str(tmp_path / "cache"),
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "HF_HUB_OFFLINE": "0",
            "no_proxy": "127.0.0.1",
        }
        return run_python(code, *arguments, environment=defaults | environment)

    return run


@pytest.fixture
def load(in_new_process):
    return lambda name, options="{}", **settings: in_new_process(LOAD, name, options, **settings)


@pytest.mark.parametrize("layout", ["one file", "shards", "no tokenizer"])
def test_only_the_needed_files_come_and_a_warm_start_asks_for_nothing(hub, load, llama, layout):
    files = hub.repositories["test/llama"]
    if layout == "shards":
        files = sharded(files)
    if layout == "no tokenizer":
        files = {name: data for name, data in files.items() if "tokenizer" not in name}
    unneeded = ["pytorch_model.bin", "onnx/model.onnx", "consolidated.safetensors", "README.md"]
    hub.repositories["test/llama"] = files | dict.fromkeys(unneeded, b"large")

    expected = ["test/llama", bits(llama.generate([1, 2, 3], **BRIEF)), layout != "no tokenizer"]
    assert load("test/llama") == [*expected, True]
    assert hub.fetched == set(files)
    hub.repositories.clear()
    assert load("test/llama") == [*expected, False]
    assert load("test/llama", json.dumps({"revision": COMMIT})) == [*expected, False]


@pytest.mark.parametrize("is_whole", [True, False])
def test_the_files_that_embed_reads_come_and_a_broken_one_stops_no_load(hub, load, is_whole):
    modules = json.dumps([{"path": "1_Pooling", "type": "models.Pooling"}]).encode()
    hub.repositories["test/llama"] |= {
        "modules.json": modules if is_whole else modules[:-1],
        "1_Pooling/config.json": b'{"pooling_mode": "mean"}',
    }
    assert load("test/llama")[0] == "test/llama"
    assert ("1_Pooling/config.json" in hub.fetched) == is_whole


@pytest.mark.parametrize("lost", ["model.safetensors", "tokenizer.json"])
def test_a_partial_download_is_completed(hub, load, tmp_path, lost):
    expected = load("test/llama")
    [file] = tmp_path.glob(f"cache/*/snapshots/*/{lost}")
    file.unlink()
    assert "has not been downloaded in full" in load("test/llama", HF_HUB_OFFLINE="1")
    hub.fetched.clear()
    assert load("test/llama") == expected
    assert hub.fetched == {"config.json", lost}


def test_a_copy_that_another_program_chose_works_offline_and_is_completed_online(
    hub, load, tmp_path
):
    files = hub.repositories["test/llama"]
    settings = json.loads(files["tokenizer_config.json"])
    files["chat_template.jinja"] = settings.pop("chat_template").encode()
    files["tokenizer_config.json"] = json.dumps(settings).encode()
    load("test/llama")
    # As snapshot_download leaves it, when asked for *.json and *.safetensors.
    [repository] = tmp_path.glob("cache/models--*")
    shutil.rmtree(repository / ".no_exist")
    (repository / "snapshots" / COMMIT / "chat_template.jinja").unlink()

    assert load("test/llama", HF_HUB_OFFLINE="1")[2] is False
    strict = {"PYTHONWARNINGS": "error::UserWarning"}
    assert "without chat_template.jinja" in load("test/llama", HF_HUB_OFFLINE="1", **strict)
    hub.faults = {"listing": [(404, {}, b"")], "file": [(404, {}, b"")]}  # A mirror that lacks it.
    assert "without chat_template.jinja" in load("test/llama", **strict)
    hub.fetched.clear()
    assert load("test/llama")[2] is True
    assert hub.fetched == {"chat_template.jinja"}
    assert load("test/llama")[2:] == [True, False]


TEMPLATES = {
    "chat_template.jinja": b"{{ messages[0].content }}",
    "additional_chat_templates/tool_use.jinja": b"{{ tools }}",
}


@pytest.mark.parametrize(
    "find", ["find_model('test/it', None, False)", "find_adapter('test/it', False)"]
)
def test_every_tokenizer_and_template_file_comes_once(hub, in_new_process, tmp_path, find):
    files = hub.repositories["test/llama"]
    if "adapter" in find:
        tokenizer = {name: data for name, data in files.items() if "tokenizer" in name}
        files = files_of(write_lora(tmp_path / "lora")) | tokenizer
    files |= TEMPLATES
    hub.repositories["test/it"] = files | {"checkpoint-9/tokenizer.json": b"large"}
    code = f"""
        kvfork._runtime.hub.{find}
        print(json.dumps("huggingface_hub.file_download" in sys.modules))
    """
    assert in_new_process(code) is True
    assert hub.fetched == set(files)
    assert in_new_process(code) is False

    # As a program leaves it that knows nothing of named templates.
    for folder in list(tmp_path.glob("cache/*/*/*/additional_chat_templates")):
        shutil.rmtree(folder)
    in_new_process(code)
    assert list(tmp_path.glob("cache/*/snapshots/*/additional_chat_templates/tool_use.jinja"))


@pytest.mark.parametrize("base", [None, "test/llama"])
def test_a_lora_beside_the_weights_comes_too(hub, load, llama_folder, tmp_path, base):
    lora = write_lora(tmp_path / "lora")
    tiny_models.edit_json(lora / "adapter_config.json", base_model_name_or_path=base)
    hub.repositories["test/llama"] |= files_of(lora)
    with kvfork.load(llama_folder, adapter=lora) as tuned:
        assert load("test/llama")[1] == bits(tuned.generate([1, 2, 3], **BRIEF))


@pytest.mark.parametrize(
    ("base", "advised"), [("test/llama", "test/llama"), ("/content/llama", "its base model")]
)
def test_a_lora_of_another_base_is_not_put_on_the_weights_beside_it(
    hub, load, tmp_path, base, advised
):
    lora = write_lora(tmp_path / "lora")
    tiny_models.edit_json(lora / "adapter_config.json", base_model_name_or_path=base)
    hub.repositories["test/merged"] = hub.repositories["test/llama"] | files_of(lora)
    assert f"Load {advised} with adapter='test/merged'" in load("test/merged")
    assert "model.safetensors" not in hub.fetched


@pytest.mark.parametrize(
    ("key", "value", "named"),
    [
        ("model_type", "mamba", "mamba"),
        ("quantization_config", {"bits": 4}, "quantization_config"),
        ("rope_scaling", {"rope_type": "axial"}, "axial"),
    ],
)
def test_a_model_that_cannot_run_is_refused_from_its_config_alone(hub, load, key, value, named):
    files = hub.repositories["test/llama"]
    files["config.json"] = json.dumps(json.loads(files["config.json"]) | {key: value}).encode()
    assert named in load("test/llama")
    assert hub.fetched == {"config.json"}


def test_a_multimodal_checkpoint_comes_with_its_processors_template(hub, load, hybrid_folder):
    files = files_of(hybrid_folder)
    settings = json.loads(files["tokenizer_config.json"])
    template = {"chat_template": settings.pop("chat_template")}
    files["chat_template.json"] = json.dumps(template).encode()
    files["tokenizer_config.json"] = json.dumps(settings).encode()
    hub.repositories["test/hybrid"] = files | {"preprocessor_config.json": b"{}"}
    assert load("test/hybrid")[2:] == [True, True]
    assert hub.fetched == set(files)


def test_a_learned_prefix_comes_by_id_and_is_no_model(hub, load, in_new_process, tmp_path):
    folder = tiny_models.write_learned_prefix(tmp_path / "peft", "PROMPT_TUNING", np.ones((5, 64)))
    hub.repositories["test/tuning"] = files_of(folder)
    code = "print(len(kvfork.load('test/llama').load_learned_prefix('test/tuning')))"
    assert in_new_process(code) == 5
    assert "is an adapter. Load its base model" in load("test/tuning")


@pytest.mark.parametrize(
    ("name", "options", "advice"),
    [
        ("test/lama", {}, "Check its spelling"),
        ("test/gated", {}, "is gated. Accept its terms"),
        ("test/pickled", {}, "call save_pretrained"),
        ("test/llama", {"revision": "v9"}, "has no revision 'v9'"),
    ],
)
def test_a_model_that_cannot_be_had_is_explained(hub, load, name, options, advice):
    hub.repositories["test/gated"] = hub.repositories["test/llama"]
    config = hub.repositories["test/llama"]["config.json"]
    hub.repositories["test/pickled"] = {"config.json": config, "pytorch_model.bin": b"large"}
    message = load(name, json.dumps(options))
    assert name in message
    assert advice in message
    assert hub.fetched <= {"config.json"}


def test_an_unreachable_hub_is_explained(load):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        assert "Check the connection" in load("test/llama", port=deaf.getsockname()[1])


@pytest.mark.parametrize(
    ("status", "body"),
    [(404, b""), (503, b""), (200, b"<p>A mirror</p>"), (200, b'{"id": "a/b", "siblings": []}')],
)
def test_a_mirror_that_lists_no_files_serves(hub, load, status, body):
    files = hub.repositories["test/llama"] = sharded(hub.repositories["test/llama"]) | TEMPLATES
    hub.faults["listing"] = [(status, {}, body)] * 9
    assert load("test/llama")[2:] == [True, True]
    assert hub.fetched == set(files)
    hub.faults["listing"].clear()
    # A listing that failed only for the moment is asked for again, as it may name more templates.
    assert load("test/llama")[2:] == [True, status == 503]


def test_a_shard_cannot_name_a_path(hub, load, tmp_path):
    files = hub.repositories["test/llama"] = sharded(hub.repositories["test/llama"])
    files["model.safetensors.index.json"] = b'{"weight_map": {"w": "../../../stray"}}'
    assert "outside its folder" in load("test/llama")
    assert not list(tmp_path.rglob("stray"))


@pytest.mark.parametrize(
    ("status", "said", "advice"),
    [
        (401, "Invalid credentials in Authorization header", "HF_TOKEN"),
        (403, "This token may not read gated models", "HF_TOKEN"),
        (502, "The Hub is down", "try again later"),
    ],
)
def test_a_hubs_refusal_is_passed_on(hub, load, status, said, advice):
    hub.faults = {asked: [(status, {"X-Error-Message": said}, b"")] * 9 for asked in hub.faults}
    message = load("test/llama")
    assert said in message
    assert advice in message


def test_a_full_disk_is_named_and_the_next_load_goes_on(in_new_process, load):
    small_files = "\n    import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    assert "Make room there" in in_new_process(small_files + LOAD, "test/llama", "{}")
    assert load("test/llama")[0] == "test/llama"


@pytest.mark.parametrize("revision", ["", "/models/other", "../../other", "refs/../main", "a\0"])
def test_a_revision_cannot_name_a_path(revision):
    with pytest.raises(kvfork.InputError, match="a branch, a tag or a commit"):
        kvfork.load("test/llama", revision=revision)


def test_a_tag_fetches_its_own_files_alone_and_a_wrong_one_lists_the_others(hub, load, tmp_path):
    whole = tiny_gguf.write(tmp_path / "whole")
    tiny_gguf.write(tmp_path / "split", ["Q8_0"], parts=2)
    parts = {
        f"Q8_0/{part.name.replace('tiny', 'tiny-Q8_0')}": part.read_bytes()
        for part in (tmp_path / "split").glob("*.gguf")
    }
    others = ["tiny-UD-Q4_K_M", "tiny-Q4_K_S", "mmproj-F16", "tiny-BF16", "a.Q6_K", "b.Q6_K"]
    others += ["tiny-q4_k_m-00001-of-00002", "tiny-UD-Q8_K_XL"]
    files = {"tiny-q4_k_m.gguf": whole.read_bytes(), "config.json": b"{}"} | parts
    hub.repositories["test/tiny-GGUF"] = files | {f"{name}.gguf": b"large" for name in others}

    with kvfork.load(whole) as model:
        expected = [bits(model.generate([1, 2, 3], **BRIEF)), True]
    assert load("test/tiny-GGUF:Q4_K_M") == ["test/tiny-GGUF:Q4_K_M", *expected, True]
    assert hub.fetched == {"tiny-q4_k_m.gguf"}
    assert load("test/tiny-GGUF:q8_0")[2:] == [True, True]
    assert hub.fetched == {"tiny-q4_k_m.gguf", *parts}
    assert "Its tags are Q8_0, Q6_K, BF16, Q4_K_S, UD-Q4_K_M, Q8_K_XL, Q4_K_M." in load(
        "test/tiny-GGUF:F16"
    )
    assert "in its place: a.Q6_K.gguf, b.Q6_K.gguf" in load("test/tiny-GGUF:Q6_K")
    hub.repositories.clear()
    for name in ("test/tiny-GGUF", "test/tiny-GGUF:tiny-q4_k_m.gguf"):
        assert load(name) == [name, *expected, False]
