"""Run by the Python of an environment that has kvfork installed: asks, batches and branches."""

import sys

import kvfork

with kvfork.load(sys.argv[1]) as model:
    notice = model.read("The harbour ferry is painted green. It leaves at noon.")
    colour, time = notice.ask(["What colour is the ferry?", "When does it leave?"])
    assert "green" in colour.text, colour.text
    assert "noon" in time.text, time.text
    assert time.cached_tokens > 0, "the notice was read again"

    known = model.prefix("The capital of Italy is Rome.")
    prompts = [" The capital of France is", " And the capital of Japan is"]
    rows = model.generate(prompts, prefix=known, max_new_tokens=1)
    assert [row.text for row in rows] == [" Paris", " Tokyo"], rows

    branches = model.branch(" The capital of", {2: [" France is", " Japan is"]}, prefix=known)
    records = branches.records(next_top=1)
    assert [record["next_token_1"] for record in records] == [" Paris", " Tokyo"], records
    print("It asks, batches and branches.")
