"""The stand-in's card, with shuffles that move nothing."""

from support import run_python


def test_auto_warns_and_info_says_why(folder):
    device, warned, info = run_python(
        """
        import warnings
        from click.testing import CliRunner
        from kvfork.cli import main
        with warnings.catch_warnings(record=True) as caught:
            device = kvfork.load(sys.argv[1]).info().device
        warned = [str(w.message) for w in caught if w.category is kvfork.DeviceWarning]
        print(json.dumps([device, warned, CliRunner().invoke(main, ["info"]).stdout]))
        """,
        folder,
        environment={"KVFORK_STAND_IN_FAULT": "shuffle"},
    )
    assert device == "cpu"
    (warning,) = warned
    assert "cuda:0 is not used" in warning
    assert "self-check" in warning
    assert "not used: The Host stand-in failed kvfork's self-check" in info
