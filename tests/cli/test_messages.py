"""What commands print is safe to show, whatever it quotes, and names the real cure."""

from pathlib import Path
from unittest.mock import Mock

import pytest
from huggingface_hub import errors as hub_errors

from support.synthetic_results import decode, project_with
from voxloom.cli import projects
from voxloom.project.loading import load_project
from voxloom.project.references import download
from voxloom.util.errors import UNPRINTABLE, VoxloomError


def test_a_message_keeps_its_start_and_its_cure():
    said = str(VoxloomError(f'a.csv, line 2: "\x1b[2J{"x" * 10**6}" is no path. Mend it.'))
    assert said.startswith('a.csv, line 2: "\\x1b[2Jxx') and said.endswith("is no path. Mend it.")
    assert len(said) < 2100 and len(str(VoxloomError("a\n" * 10**6))) < 1000


def test_errors_and_compare_print_no_escapes_and_no_long_lines(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    odd = "\x1b]0;title\x07\x9b2J\u202e"
    rows = [
        {"id": f"u{odd}{n}", "text": f"one {odd} {'x' * size}", "speaker": f"{odd}{'s' * size}"}
        | {"seconds": 1}
        for n, size in enumerate([1, 3000])
    ]
    experiments = {"a": {"model": "ctc", "corpus": "mine"}}
    experiments["b"] = experiments["a"] | {"seed": 1}
    project = project_with({"train": rows, "valid": rows, "test": rows}, experiments)
    decode(project, "a", "valid", rows, [f"two{odd}", "y" * 3000])
    decode(project, "b", "valid", rows, [row["text"] for row in rows])
    projects.errors("a")
    projects.compare("a", "b")
    lines = capsys.readouterr().out.split("\n")
    assert not any(map(UNPRINTABLE.search, lines)) and max(map(len, lines)) < 1000
    assert sum("u\\x1b]0;title" in line for line in lines) == 4


def refusal(kind, status):
    return kind("refused", response=Mock(status_code=status, headers={}))


def wrapped(cause):
    error = hub_errors.LocalEntryNotFoundError("check your connection")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "cure"),
    [
        (refusal(hub_errors.GatedRepoError, 401), "terms at https://huggingface.co/some/model,"),
        (refusal(hub_errors.RepositoryNotFoundError, 401), "if it is private, run `hf auth login`"),
        (wrapped(refusal(hub_errors.HfHubHTTPError, 403)), "access was refused: run `hf auth"),
        (refusal(hub_errors.RevisionNotFoundError, 404), "no such revision"),
        (wrapped(ConnectionError()), "With no network"),
    ],
)
def test_a_model_that_the_hub_withholds_gets_its_cure(monkeypatch, error, cure):
    monkeypatch.setattr("huggingface_hub.snapshot_download", Mock(side_effect=error))
    with pytest.raises(VoxloomError, match=cure):
        download("some/model@main")


def test_a_deep_sweep_key_is_refused_with_its_line(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sweep = f"sweep: {{? {'a.' * 3000}b : [1]}}"
    Path("config.yaml").write_text(f"experiments:\n  asr: {{model: ctc, {sweep}}}\n")
    with pytest.raises(VoxloomError, match=r"line 2: .*nests deeper than 20 levels"):
        load_project([Path("config.yaml")])
