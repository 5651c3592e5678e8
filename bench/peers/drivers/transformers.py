"""transformers, driven as someone would who wanted speed from it."""

import copy

import torch
import transformers

from bench.peers.drivers.base import BaseDriver, Setting
from bench.peers.job import Job, Tokens, Trial

_GROUP_ROWS = 8
_GROUP_CANDIDATES = 512


class Driver(BaseDriver):
    version = f"{transformers.__version__}, torch {torch.__version__}"
    switches_in_place = True

    @staticmethod
    def settings(job: Job) -> list[Setting]:
        if job.measured.document:
            return [{"questions": "4D mask"}, {"questions": "copied cache"}]
        return [{}]

    def __init__(self, job: Job, trial: Trial, setting: Setting) -> None:
        super().__init__(job, trial, setting)
        torch.set_num_threads(job.threads)
        torch.set_grad_enabled(False)
        dtype = getattr(torch, job.dtype)
        self._model = transformers.AutoModelForCausalLM.from_pretrained(trial.model, dtype=dtype)
        self._document = transformers.DynamicCache()

    def read(self, document: Tokens) -> None:
        self._model.base_model(torch.tensor([document]), cache=self._document)
        if self._document.get_seq_length() != len(document):
            raise RuntimeError("The cache does not hold the document.")

    def generate(self, prompts: list[Tokens], new_tokens: list[int]) -> list[Tokens]:
        if not self._document.get_seq_length():
            order = sorted(range(len(prompts)), key=lambda row: len(prompts[row]))
            outputs = {}
            for start in range(0, len(order), _GROUP_ROWS):
                rows = order[start : start + _GROUP_ROWS]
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
        ids = torch.tensor(candidates).flatten()
        positions = torch.arange(1, len(text) + 1).repeat_interleave(len(candidates[0]))
        picked = []
        for group in torch.arange(len(ids)).split(_GROUP_CANDIDATES):
            sees_text = torch.arange(len(text)) < positions[group, None]
            sees = torch.cat([sees_text, torch.eye(len(group), dtype=torch.bool)], 1)
            cache = copy.deepcopy(self._document)
            picked.append(self._pick(ids[None, group], positions[None, group], sees, cache, 0)[0])
        return torch.cat(picked).reshape(len(text), -1).tolist()

    def _padded(self, prompts: list[Tokens], steps: int) -> list[Tokens]:
        """A left-padded batch, in which each row has a copy of the document's cache."""
        held, width = self._document.get_seq_length(), max(map(len, prompts))
        cache = copy.deepcopy(self._document)
        cache.batch_repeat_interleave(len(prompts))
        ids = torch.tensor([[0] * (width - len(prompt)) + prompt for prompt in prompts])
        real = torch.ones(len(prompts), held + width + steps, dtype=torch.long)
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
        lengths, rows = torch.tensor(list(map(len, prompts))), torch.arange(len(prompts))
        ids = torch.tensor([[token for prompt in prompts for token in prompt]])
        positions = held + torch.cat([torch.arange(length) for length in lengths])
        owners, last = rows.repeat_interleave(lengths), lengths.cumsum(0) - 1

        picked = []
        for step in range(steps):
            new = ids.shape[1]
            sees_own = (owners == owners[-new:, None]).tril(len(owners) - new)
            sees = torch.cat([torch.ones(new, held, dtype=torch.bool), sees_own], 1)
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
