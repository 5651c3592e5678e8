"""`save` replaces a prefix file, and nothing else."""

import numpy as np
import pytest
import safetensors.numpy

import kvfork

FOREIGN = {
    "text": b"Ada pays the rent.\n" * 20,
    "one byte": b"A",
    "a disk image, which starts with zeros": bytes(4096) + b"CD001",
    "weights": safetensors.numpy.save({"weights": np.ones(30)}),
}


@pytest.mark.parametrize("content", FOREIGN.values(), ids=list(FOREIGN))
def test_another_kind_of_file_is_refused_and_untouched(llama, tmp_path, content):
    (tmp_path / "lease.txt").write_bytes(content)
    (tmp_path / "link.kvf").symlink_to("lease.txt")
    for thing in (llama.prefix("The boat"), llama.read("The boat")):
        for name in ("lease.txt", "link.kvf"):
            with pytest.raises(kvfork.PrefixError, match=f"{name}.*not a kvfork.*another name"):
                thing.save(tmp_path / name)
    assert (tmp_path / "lease.txt").read_bytes() == content
    assert len(list(tmp_path.iterdir())) == 2


def test_a_file_that_appears_during_the_write_is_spared(llama, tmp_path):
    path = tmp_path / "lease.txt"
    with pytest.raises(kvfork.PrefixError, match="not a kvfork"):
        llama.prefix("The boat").save(path, progress=lambda *_: path.write_text("Mine"))
    assert path.read_text() == "Mine"


@pytest.mark.parametrize("kept", [None, 200, 0], ids=["whole", "cut short", "empty"])
def test_any_models_prefix_file_or_an_empty_one_is_replaced(llama, gpt2, tmp_path, kept):
    path = tmp_path / "boat.kvf"
    gpt2.prefix("The ferry").save(path)
    path.write_bytes(path.read_bytes()[:kept])
    prefix = llama.prefix("The boat")
    prefix.save(path)
    assert llama.load_prefix(path).token_ids == prefix.token_ids
