"""From a name to a loaded model."""

import os
from typing import Any

from kvfork import _native
from kvfork._input.arguments import as_bytes, as_count, as_string
from kvfork._input.keywords import checks_keywords
from kvfork._report.progress import Progress, ProgressBar
from kvfork._runtime import hub
from kvfork._runtime.engine import Engine, pass_on_warnings
from kvfork._runtime.vocabulary import Vocabulary
from kvfork._text.chat import ChatTemplate
from kvfork._text.files import TokenizerFiles
from kvfork._text.tokenizer import Tokenizer
from kvfork.errors import DeviceWarning
from kvfork.model import Model
from kvfork.store import Store


@checks_keywords
def load(
    model: str | os.PathLike[str],
    *,
    dtype: str = "auto",
    device: str = "auto",
    threads: int | None = None,
    memory: int | str | None = None,
    context_length: int | None = None,
    store: bool | str | os.PathLike[str] | Store | None = None,
    store_limit: int | str = "20GB",
    adapter: str | os.PathLike[str] | None = None,
    revision: str | None = None,
    progress: Progress = None,
) -> Model:
    """Loads a Hugging Face id, a folder as `save_pretrained` writes it, or a GGUF file.

    An id with a tag, as in "unsloth/Qwen3-4B-GGUF:Q4_K_M", names one GGUF file of a repository.

    Args:
        dtype: "float32", "bfloat16" or "int8". "auto" follows the checkpoint. Quantised weights
            stay as they are, and then "auto" rounds activations to 8 bits.
        device: "cpu", "cuda" or "cuda:1". "auto" takes the first GPU that can run the model.
        threads: By default, the physical cores that this process may use.
        memory: The budget for cached keys, values and hidden states, in bytes or such as "4GB".
        context_length: A cap on a row's tokens. Above its default, Phi changes to its long RoPE.
        store: A folder where `read` and `prefix` keep their work; True for the user's cache folder.
        store_limit: The cap on that folder's bytes.
        adapter: The folder or id of a PEFT LoRA, which is merged into the weights.
        revision: A branch, tag or commit of a Hugging Face id.
    """
    kept_in = _as_store(store)
    # Checked before anything is downloaded.
    options: dict[str, Any] = {
        "dtype": as_string("dtype", dtype),
        "device": as_string("device", device),
        "threads": None if threads is None else as_count("threads", threads, least=1),
        "memory": None if memory is None else as_bytes("memory", memory),
        "store": None if kept_in is None else kept_in.folder,
        "store_limit": as_bytes("store_limit", store_limit),
    }
    if context_length is not None:
        options["context_length"] = as_count("context_length", context_length, least=1)
    path, name = hub.find_model(model, revision, progress)
    if adapter is not None:
        options["adapter"] = hub.find_adapter(adapter, progress)
    _native.check_config(path)
    files = TokenizerFiles(path, options.get("adapter"))
    tokenizer = Tokenizer(files)
    # A fine-tune often names its end token in the tokenizer alone.
    if "eos_token" in tokenizer.named_ids:
        options["extra_end_tokens"] = [tokenizer.named_ids["eos_token"]]
    with ProgressBar(progress, "Loading", "B") as bar:
        native = _native.Model(path, name=name, watcher=bar.update, **options)
    pass_on_warnings(native, DeviceWarning)
    template, info = ChatTemplate(files, tokenizer), native.info
    vocabulary, storage = Vocabulary(tokenizer, info), (options["store"], options["store_limit"])
    return Model(
        Engine(name, native, info, tokenizer, template, vocabulary, *storage, path), kept_in
    )


def _as_store(store: bool | str | os.PathLike[str] | Store | None) -> Store | None:
    if store is None or isinstance(store, bool):
        return Store() if store else None
    return store if isinstance(store, Store) else Store(store)
