"""transformers, driven as someone would who wanted speed from it."""

import copy
from functools import partial

import torch
import transformers

from bench.peers.drivers.base import BaseDriver, Setting
from bench.peers.job import Job, Tokens, Trial

_GROUP_ROWS = 8
_GROUP_CANDIDATES = 512


def _cpu_has_bfloat16() -> bool:
    capabilities = torch.cpu.get_capabilities()
    return any(capabilities.get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


class Driver(BaseDriver):
    version = f"{transformers.__version__}, torch {torch.__version__}"
    switches_in_place = True

    @staticmethod
    def settings(job: Job) -> list[Setting]:
        # Emulated, torch's bfloat16 is far slower for many rows, and no faster for one.
        is_emulated = job.dtype == "bfloat16" and job.device == "cpu" and not _cpu_has_bfloat16()
        common = {"dtype": "float32"} if is_emulated else {}
        if job.measured.document:
            return [common | {"questions": way} for way in ("4D mask", "copied cache")]
        if job.device != "cpu":  # A card gains more from large groups than it loses to padding.
            return [{"larger groups": factor} for factor in (1, 2, 4, 8)]
        return [common]

    def __init__(self, job: Job, trial: Trial, setting: Setting) -> None:
        super().__init__(job, trial, setting)
        torch.set_num_threads(job.threads)
        torch.set_grad_enabled(False)
        dtype = getattr(torch, setting.get("dtype", job.dtype))
        self._model = transformers.AutoModelForCausalLM.from_pretrained(trial.model, dtype=dtype)
        self._model.to(job.device)
        self._document = transformers.DynamicCache()
        # Setting torch's default device would slow down every operation in the model.
        self._tensor, self._arange, self._ones, self._eye = (
            partial(make, device=job.device)
            for make in (torch.tensor, torch.arange, torch.ones, torch.eye)
        )

    def read(self, document: Tokens) -> None:
        self._model.base_model(self._tensor([document]), cache=self._document)
        if self._model.device.type == "cuda":
            torch.cuda.synchronize()  # The other parts wait when they fetch their tokens.
        if self._document.get_seq_length() != len(document):
            raise RuntimeError("The cache does not hold the document.")

    def generate(self, prompts: list[Tokens], new_tokens: list[int]) -> list[Tokens]:
        if not self._document.get_seq_length():
            order = sorted(range(len(prompts)), key=lambda row: len(prompts[row]))
            outputs, size = {}, _GROUP_ROWS * self.setting.get("larger groups", 1)
            for start in range(0, len(order), size):
                rows = order[start : start + size]
                steps = max(new_tokens[row] for row in rows)
                group = self._padded([prompts[row] for row in rows], steps)
                outputs.update(zip(rows, group, strict=True))
        elif self.setting["questions"] == "4D mask":
            outputs = self._in_one_row(prompts, max(new_tokens))
        else:
            outputs = self._padded(prompts, max(new_tokens))
        return [outputs[row][:count] for row, count in enumerate(new_tokens)]

    def branch(self, text: Tokens, candidates: list[Tokens]) -> list[Tokens]:
        self.read(text)
        ids = self._tensor(candidates).flatten()
        positions = self._arange(1, len(text) + 1).repeat_interleave(len(candidates[0]))
        picked, size = [], _GROUP_CANDIDATES * self.setting.get("larger groups", 1)
        for group in self._arange(len(ids)).split(size):
            sees_text = self._arange(len(text)) < positions[group, None]
            sees = torch.cat([sees_text, self._eye(len(group), dtype=torch.bool)], 1)
            cache = copy.deepcopy(self._document)
            picked.append(self._pick(ids[None, group], positions[None, group], sees, cache, 0)[0])
        return torch.cat(picked).reshape(len(text), -1).tolist()

    def forget(self) -> None:
        self._document = transformers.DynamicCache()

    def _padded(self, prompts: list[Tokens], steps: int) -> list[Tokens]:
        """A left-padded batch, in which each row has a copy of the document's cache."""
        held, width = self._document.get_seq_length(), max(map(len, prompts))
        cache = copy.deepcopy(self._document)
        cache.batch_repeat_interleave(len(prompts))
        ids = self._tensor([[0] * (width - len(prompt)) + prompt for prompt in prompts])
        real = self._ones(len(prompts), held + width + steps, dtype=torch.long)
        for row, prompt in enumerate(prompts):
            real[row, held : held + width - len(prompt)] = 0
        positions = (real.cumsum(1) - 1).clamp(min=0)

        picked = []
        for end in range(held + width, held + width + steps):
            ids = self._pick(ids, positions[:, end - ids.shape[1] : end], real[:, :end], cache, 1)
            picked.append(ids)
        return torch.cat(picked, 1).tolist()

    def _in_one_row(self, prompts: list[Tokens], steps: int) -> list[Tokens]:
        """All the questions after one copy of the document, kept apart by the mask."""
        held, cache = self._document.get_seq_length(), copy.deepcopy(self._document)
        lengths, rows = self._tensor(list(map(len, prompts))), self._arange(len(prompts))
        ids = self._tensor([[token for prompt in prompts for token in prompt]])
        positions = held + self._tensor([i for prompt in prompts for i in range(len(prompt))])
        owners, last = rows.repeat_interleave(lengths), lengths.cumsum(0) - 1

        picked = []
        for step in range(steps):
            new = ids.shape[1]
            sees_own = (owners == owners[-new:, None]).tril(len(owners) - new)
            sees = torch.cat([self._ones(new, held, dtype=torch.bool), sees_own], 1)
            ids = self._pick(ids, positions[None], sees, cache, last)
            picked.append(ids)
            positions, owners, last = held + lengths + step, torch.cat([owners, rows]), rows
        return torch.cat(picked).T.tolist()

    def _pick(
        self,
        ids: torch.Tensor,
        positions: torch.Tensor,
        mask: torch.Tensor,
        cache: transformers.DynamicCache,
        logits_to_keep: int | torch.Tensor,
    ) -> torch.Tensor:
        """The mask is [rows, keys] of integers, or [queries, keys] of booleans for one row."""
        return self._model(
            ids,
            position_ids=positions,
            attention_mask=mask[None, None] if mask.dtype == torch.bool else mask,
            cache=cache,
            logits_to_keep=logits_to_keep,
        ).logits.argmax(-1)
