import os

import pytest
import torch

# Tests run in parallel processes.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


@pytest.fixture
def gsure(tmp_path, monkeypatch, capsys):
    """Run the command line in this process and an empty folder; return its status, output and errors."""
    from gsure_plugins.cli import main

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*arguments):
        monkeypatch.setattr("sys.argv", ["gsure", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture
def register():
    """`plugins.register`, undone after the test."""
    from gsure_plugins import plugins

    yield plugins.register
    for entry in plugins.entries():
        if entry.distribution == "runtime":
            plugins.unregister(entry.kind, entry.name)
