"""llama.cpp through its C API. Sequence 0 holds the shared text, and rows copy its cells."""

import ctypes
from collections.abc import Iterable

import llama_cpp as api
import numpy as np

from bench.peers.drivers.base import BaseDriver, Setting
from bench.peers.job import Branch, Generate, Job, Tokens, Trial

_BATCH_TOKENS = 2048  # Its default.
_MAX_SEQUENCES = 256  # Fixed when it is built.

# A token, its position, its sequence, and whether the token after it is wanted.
_Entry = tuple[int, int, int, bool]


class Driver(BaseDriver):
    version = f"llama-cpp-python {api.__version__}"

    @staticmethod
    def settings(job: Job) -> list[Setting]:
        found = [{"flash_attn": flash, "kv_unified": True} for flash in (True, False)]
        apart = [setting | {"kv_unified": False} for setting in found]
        if not job.measured.document and not job.measured.of_kind(Branch):
            # Unrelated rows need no shared cache, in which they would attend to each other's cells.
            return [found[0], *apart]
        model = _load(job.probe)
        slides, hybrid = api.llama_model_n_swa(model) > 0, api.llama_model_is_hybrid(model)
        api.llama_model_free(model)
        # Where few layers keep all their keys, each row can afford a copy of the document.
        if slides:
            return [setting | {"swa_full": False} for setting in found + apart]
        return found + apart if hybrid else found

    def __init__(self, job: Job, trial: Trial, setting: Setting) -> None:
        super().__init__(job, trial, setting)
        options = api.llama_context_default_params()
        options.n_threads = options.n_threads_batch = job.threads
        options.flash_attn_type = int(setting["flash_attn"])
        options.kv_unified = setting["kv_unified"]
        options.swa_full = setting.get("swa_full", options.swa_full)
        options.n_seq_max, options.n_ctx = _sequences_and_cells(trial, setting["kv_unified"])
        options.n_batch = _BATCH_TOKENS

        self._model = _load(trial)
        self._context = api.llama_init_from_model(self._model, options)
        if not self._context:
            raise RuntimeError(f"llama.cpp could not make a context for {trial.model}.")
        self._memory = api.llama_get_memory(self._context)
        self._vocab = api.llama_vocab_n_tokens(api.llama_model_get_vocab(self._model))
        self._batch = api.llama_batch_init(_BATCH_TOKENS, 0, 1)
        self._held = 0

    def read(self, document: Tokens) -> None:
        self._decode([(token, position, 0, False) for position, token in enumerate(document)])
        if self.setting["kv_unified"] and api.llama_model_n_swa(self._model):
            self._compact_windows()
        self._held = api.llama_memory_seq_pos_max(self._memory, 0) + 1
        if self._held != len(document):
            raise RuntimeError(f"The cache holds {self._held} tokens, not {len(document)}.")

    def generate(self, prompts: list[Tokens], new_tokens: list[int]) -> list[Tokens]:
        # Separate caches share a step only if their numbers are consecutive, so the rows that end
        # first get the last numbers.
        order = sorted(range(len(prompts)), key=lambda row: -new_tokens[row])
        sequences = {row: sequence for sequence, row in enumerate(order, 1)}
        calls = []
        for row, sequence in sequences.items():
            if self._held:
                api.llama_memory_seq_cp(self._memory, 0, sequence, -1, -1)
            last = self._held + len(prompts[row]) - 1
            placed = enumerate(prompts[row], self._held)
            calls.append([(token, at, sequence, at == last) for at, token in placed])
        if self.setting["kv_unified"]:
            calls = [[entry for call in calls for entry in call]]

        outputs: list[Tokens] = [[] for _ in prompts]
        picked = [token for call in calls for token in self._decode(call)]
        while sequences:
            for row, token in zip(list(sequences), picked, strict=True):
                outputs[row].append(token)
                if len(outputs[row]) == new_tokens[row]:
                    self._forget([sequences.pop(row)])
            ends = {row: self._held + len(prompts[row]) + len(outputs[row]) for row in sequences}
            step = [(outputs[row][-1], end - 1, sequences[row], True) for row, end in ends.items()]
            picked = self._decode(step)
        return outputs

    def branch(self, text: Tokens, candidates: list[Tokens]) -> list[Tokens]:
        self.read(text)
        placed = [(token, at) for at, tokens in enumerate(candidates, 1) for token in tokens]
        picked = []
        for start in range(0, len(placed), _MAX_SEQUENCES - 1):
            group = list(enumerate(placed[start : start + _MAX_SEQUENCES - 1], 1))
            for sequence, (_, at) in group:
                api.llama_memory_seq_cp(self._memory, 0, sequence, 0, at)
            picked += self._decode([(token, at, sequence, True) for sequence, (token, at) in group])
            self._forget(sequence for sequence, _ in group)
        return np.reshape(picked, (len(text), -1)).tolist()

    def close(self) -> None:
        api.llama_batch_free(self._batch)
        api.llama_free(self._context)
        api.llama_model_free(self._model)

    def _decode(self, entries: list[_Entry]) -> Tokens:
        batch, picked = self._batch, []
        for start in range(0, len(entries), _BATCH_TOKENS):
            chunk = entries[start : start + _BATCH_TOKENS]
            batch.n_tokens = len(chunk)
            for i, (token, position, sequence, wanted) in enumerate(chunk):
                batch.token[i], batch.pos[i], batch.logits[i] = token, position, wanted
                batch.n_seq_id[i], batch.seq_id[i][0] = 1, sequence
            if status := api.llama_decode(self._context, batch):
                raise RuntimeError(f"llama_decode returned {status}.")
            api.llama_synchronize(self._context)
            if rows := sum(wanted for *_, wanted in chunk):
                logits = api.llama_get_logits(self._context)
                picked += np.ctypeslib.as_array(logits, (rows, self._vocab)).argmax(1).tolist()
        return picked

    def _compact_windows(self) -> None:
        """A shared cache has room for every row's window, so the document's old cells stay in it,
        and attention passes over them. A checkpoint, as its server makes, leaves them out."""
        which = 0, api.LLAMA_STATE_SEQ_FLAGS_PARTIAL_ONLY
        saved = (ctypes.c_uint8 * api.llama_state_seq_get_size_ext(self._context, *which))()
        for copy in api.llama_state_seq_get_data_ext, api.llama_state_seq_set_data_ext:
            if not copy(self._context, saved, len(saved), *which):
                raise RuntimeError("llama.cpp could not restore its sliding windows.")

    def _forget(self, sequences: Iterable[int]) -> None:
        for sequence in sequences:
            api.llama_memory_seq_rm(self._memory, sequence, -1, -1)


def _load(trial: Trial) -> api.llama_model_p:
    api.llama_backend_init()
    model = api.llama_model_load_from_file(trial.model.encode(), api.llama_model_default_params())
    if not model:
        raise RuntimeError(f"llama.cpp could not load {trial.model}.")
    return model


def _sequences_and_cells(trial: Trial, unified: bool) -> tuple[int, int]:
    if branches := trial.of_kind(Branch):
        return _MAX_SEQUENCES, len(branches[0].text) + _MAX_SEQUENCES
    lengths = [
        [len(prompt) + new for prompt, new in zip(task.prompts, task.new_tokens, strict=True)]
        for task in trial.of_kind(Generate)
    ] or [[0]]
    sequences = 1 + max(map(len, lengths))
    if unified:
        return sequences, len(trial.document) + max(map(sum, lengths))
    return sequences, sequences * (len(trial.document) + max(map(max, lengths)))
