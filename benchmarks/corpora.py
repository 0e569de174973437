"""Projects on real speech for the preparation benchmarks, made in a temporary folder."""

import os
import sys
from pathlib import Path

import soundfile

from voxloom.audio.samples import read_audio, resample
from voxloom.config.feature_stores import audio_files
from voxloom.jobs.runner import run_job
from voxloom.project.loading import frozen, project_of
from voxloom.project.project import Project
from voxloom.util.files import write_json, write_text

# It holds librispeech/, noise/ and rir/.
DATA = Path(os.environ.get("VOXLOOM_DATA", Path(__file__).parents[2] / "shared" / "data"))


def make_project(folder: Path, repeats: int) -> Project:
    """LibriSpeech's utterances, each `repeats` times, in eight copies."""
    if not DATA.is_dir():
        sys.exit(f"This benchmark needs real speech: set VOXLOOM_DATA ({DATA} is no folder).")
    rows = ["id,audio,text"]
    for turn in range(repeats):
        (folder / str(turn)).symlink_to((DATA / "librispeech").absolute())
        for listing in sorted((folder / str(turn)).rglob("*.trans.txt")):
            for name, text in (line.split(" ", 1) for line in listing.read_text().splitlines()):
                rows.append(f"{name}-{turn},{listing.with_name(name)}.flac,{text}")
    write_text(folder / "train.csv", "\n".join(rows))
    for kind in "noise", "rir":  # as MUSAN and the usual impulse responses are
        (folder / kind).mkdir()
        for file in audio_files(DATA / kind):
            soundfile.write(
                folder / kind / f"{file.stem}.wav", resample(*read_audio(file), 16000), 16000
            )
    held = (
        f"{file.stem},{file},other audio than train's" for file in audio_files(folder / "noise")
    )
    write_text(folder / "held.csv", "\n".join([rows[0], *held][:3]))
    noise, reverb = {"noise": str(folder / "noise")}, {"reverb": str(folder / "rir")}
    copies = [{"speed": 0.9}, {"speed": 1.1}, {"volume": 0.5}, noise, reverb]
    copies += [{"speed": 0.95} | noise, reverb | noise]
    splits = {
        s: str(folder / ("train.csv" if s == "train" else "held.csv"))
        for s in ("train", "valid", "test")
    }
    config = {
        "output": str(folder / "results"),
        "corpora": {"c": {"format": "table", "splits": splits, "shards": 1}},
        "experiments": {"e": {"model": "conformer_ctc", "corpus": "c", "augment": copies}},
    }
    write_json(folder / "settings.json", frozen(project_of(config)))
    for split in "valid", "test":  # train is checked against them
        run_job("import_corpus", folder / "settings.json", ["c", split], 1, None)
    return project_of(config)
