"""Settings that format 2 stored under other names."""

import pytest

from voxloom.config.paths import RunPaths
from voxloom.project.loading import frozen, project_of, read_frozen
from voxloom.training.run_record import RunRecord
from voxloom.util.errors import VoxloomError
from voxloom.util.files import write_json

OLD_NAMES = {
    "ema_age": "running_average",
    "discriminator_width": "critic_width",
    "max_repeats": "most_repeats",
}


def as_format2(value):
    if not isinstance(value, dict):
        return value
    return {OLD_NAMES.get(key, key): as_format2(inner) for key, inner in value.items()}


def project(folder, experiment):
    corpora = {"c": {"format": "table", "path": "t.csv"}}
    experiments = {"e": experiment | {"corpus": "c", "size": "tiny"}}
    return project_of({"output": folder, "corpora": corpora, "experiments": experiments})


EXPERIMENTS = [
    {"model": "ctc", "train": {"ema_age": 0.3}},
    {"model": "vits", "arch": {"discriminator_width": 128}},
    {"model": "codec"},
    {"model": "valle", "decode": {"max_repeats": 3}, "stages": {"ar": {"ema_age": 0.2}}},
]


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_a_run_and_a_frozen_config_are_read_as_todays(tmp_path, experiment):
    now, paths = project(tmp_path, experiment), RunPaths(tmp_path / "run")
    settings = now.run_settings("e", now.experiments["e"].trainings[0])
    stored = {"settings": settings, "preset": now.experiments["e"].preset.as_json()}
    assert as_format2(stored) != stored
    write_json(paths.identity, as_format2(stored) | {"inputs": {}, "format": 2})
    record = RunRecord.read(paths)
    assert record.settings == settings and not record.changed_inputs({})
    assert "running_average" not in str(record) and "critic_width" not in str(record)
    write_json(tmp_path / "frozen.json", as_format2(frozen(now)) | {"format": 2})
    assert frozen(read_frozen(tmp_path / "frozen.json")[0]) == frozen(now)


def test_a_config_takes_only_the_present_name(tmp_path):
    with pytest.raises(VoxloomError, match=r"running_average` is not a setting"):
        project(tmp_path, {"model": "ctc", "train": {"running_average": 0.3}})
