"""Where the processor has AMX, both libraries configure its registers, in one process."""

import pytest
import small_models
import torch

import kvfork


@pytest.mark.parametrize("dtype", ["bfloat16", "int8"])
def test_taking_turns_with_torch_changes_no_result_of_either(dtype, tmp_path):
    small_models.build("llama3.2").save_pretrained(tmp_path)
    ids = list(range(3, 60))
    # Sums of these are exact in bfloat16.
    x = torch.randint(-1, 2, (64, 128), generator=torch.Generator().manual_seed(0))
    with kvfork.load(tmp_path, dtype=dtype) as model:
        print(f"kvfork's code path is {model.info().isa}.")  # scripts/test-amx.sh looks for it.
        alone = model.score(ids).logprob
        for _ in range(3):
            assert torch.equal((x.bfloat16() @ x.T.bfloat16()).long(), x @ x.T)
            model.clear_cache()
            assert model.score(ids).logprob == alone
