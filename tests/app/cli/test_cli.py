import io
import subprocess
import sys

import pytest

import lifelong_dask
from lifelong_dask.app.commands.registry import COMMANDS
from lifelong_dask.app.report import progress
from lifelong_dask.core.progress import step
from tests.helpers import COLUMNS, synthetic, wait_until


def test_help_imports_nothing_heavy():
    finished = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "lifelong_dask", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in finished.stderr.splitlines()}
    assert "argparse" in imported
    assert not imported & {
        "numpy",
        "scipy",
        "pandas",
        "pyarrow",
        "numba",
        "sklearn",
        "dask",
        "distributed",
        "prefect",
        "zarr",
        "xarray",
        "matplotlib",
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_and_a_function(cli, capsys, name):
    with pytest.raises(SystemExit, match="0"):
        cli(name, "--help")
    assert f"usage: lifelong {name}" in capsys.readouterr().out
    assert getattr(lifelong_dask, name.replace("-", "_")).__doc__


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["nonsense"], "invalid choice"),
        (["fit", "table.csv"], "out is required"),
        (
            ["fit", "table.csv", "--out", "p"],
            "--task COL and --target COL. The columns of table.csv are 'task', 'x1'",
        ),
        (["fit", "gone.csv", *COLUMNS, "--out", "p"], "gone.csv does not exist"),
        (["fit", "table.csv", *COLUMNS, "--out", "."], "is a folder"),
        (["fit", "table.csv", *COLUMNS, "--out", "table.csv/p"], "not a writable folder"),
        (["fit", "table.csv", *COLUMNS, "--features", "x1,y", "--out", "p"], "cannot be a feature"),
        (
            ["fit", "table.csv", "--task", "x1", "--target", "task", "--family", "binary", "--out", "p"],
            "exactly two labels",
        ),
        (["certify", "table.csv", *COLUMNS, "--delta", "2"], "delta cannot be '2'"),
        (["predict", "table.csv", "--query", "table.csv", "--out", "o.csv"], "not a prior"),
        (["info", "table.csv"], "not a store, a prior or the folder of a run"),
        (["run", "synthetic", "--out", "memory://out", "--no-prefect"], "must be a local folder"),
        (["verify", "."], "not a store"),
    ],
)
def test_a_faulty_call_gets_one_message(cli, arguments, cause):
    synthetic().to_csv("table.csv", index=False)
    assert cause in cli.refusal(*arguments)


def test_text_from_a_file_cannot_steer_the_terminal(cli):
    synthetic().assign(**{"[bold]c": ["\x1b[31mred", "b", "c"] * 160}).to_csv("table.csv", index=False)
    shown = cli.text("fit", "table.csv", *COLUMNS, "--out", "prior.json")
    assert "[bold]c=\\x1b[31mred" in shown
    assert "\x1b" not in shown


@pytest.mark.parametrize("terminal", [False, True])
def test_a_long_step_shows_its_progress_and_a_terminal_is_left_clean(monkeypatch, terminal):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    monkeypatch.setattr(stream, "isatty", lambda: terminal)
    monkeypatch.setattr(progress, "_LOG_SECONDS", 0.05)
    with progress.showing_progress(), step("fitting"), progress.counting("repeat", 4) as advance:
        advance()
        wait_until(lambda: "fitting: repeat 1/4, 0:00:00 left" in stream.getvalue(), 20)
    assert stream.getvalue().endswith("   \r" if terminal else "left\n")
