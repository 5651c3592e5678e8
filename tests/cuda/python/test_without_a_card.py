"""A CUDA build is a whole CPU build where there is no driver, or no card."""

from support import run_python


def test_it_runs_on_the_cpu_and_says_why(folder):
    device, tokens, refusal, unusable = run_python(
        """
        import warnings
        warnings.simplefilter("error", kvfork.DeviceWarning)
        model = kvfork.load(sys.argv[1])
        answer = model.generate("Owls", max_new_tokens=3, ignore_eos=True)
        try:
            kvfork.load(sys.argv[1], device="cuda")
        except kvfork.InputError as error:
            unusable = kvfork.system_info().unusable_devices
            print(json.dumps([model.info().device, answer.token_ids, str(error), unusable]))
        """,
        folder,
        environment={"CUDA_VISIBLE_DEVICES": ""},
    )
    assert (device, len(tokens)) == ("cpu", 3)
    assert "NVIDIA driver" in unusable["cuda"]
    assert unusable["cuda"] in refusal
    assert "set device to cpu" in refusal
