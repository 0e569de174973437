"""An utterance's predicted MOS, bandwidth and clipping, and the limits on them."""

import numpy as np
import pytest
import soundfile

from support.small_project import RATE, SmallProject
from support.workspace import SHARED, jobs, needs_shared
from voxloom.audio.quality import Quality, bandwidth, clipping, mos
from voxloom.audio.samples import read_audio, resample
from voxloom.corpus.utterance_table import read_utterances

NOISE = np.random.default_rng(0).normal(0, 0.1, 48000).astype(np.float32)


@pytest.mark.parametrize("rate", [8000, 16000, 22050, 48000])
def test_the_bandwidth_is_that_of_the_lowest_rate_that_it_has_been_through(rate):
    assert bandwidth(resample(resample(NOISE, 48000, rate), rate, 48000), 48000) == pytest.approx(
        rate / 2, 0.08
    )


def test_clipping_shows_at_any_level():
    tone = np.sin(np.arange(16000) / 20, dtype=np.float32)
    assert clipping(NOISE) == 0 and clipping(0.3 * tone.clip(-0.5, 0.5)) == pytest.approx(
        2 / 3, 0.05
    )


def test_silence_and_a_click_have_scores():
    assert Quality.of(np.zeros(400, np.float32), 16000).mos == 1
    assert 1 <= Quality.of(NOISE[:400], 16000).mos < 3


@needs_shared
def test_noise_lowers_the_mos_step_by_step():
    speech, rate = read_audio(SHARED / "ljspeech/wavs/LJ001-0001.wav")
    noise = np.resize(NOISE, len(speech)) * speech.std() / 0.1
    scores = [mos(speech + noise * level, rate) for level in (0, 0.1, 1)]
    assert scores[0] > 3.7 and scores[0] > scores[1] + 0.3 > scores[2] + 0.6


@pytest.mark.long
def test_limits_take_rows_from_train_alone_and_errors_groups_by_sound(tmp_path):
    project = SmallProject.create(tmp_path)
    for split in "train", "valid":
        path = tmp_path / "data" / project.rows(split)[0][0]
        soundfile.write(path, read_audio(path)[0].clip(-0.05, 0.05), RATE)
    project.config["corpora"]["digits"]["quality"] = {"max_clipping": 0.05}
    assert "after 1 fell short in `quality`" in project.snakemake()
    rows = list(read_utterances(project.project.paths.utterances("digits")))
    assert all(1 <= float(row.mos) <= 5 for row in rows) and len(rows) == 12
    clipped = [(row.split, row.note) for row in rows if float(row.clipping) > 0.05]
    assert sorted(clipped) == [("left out", "quality.max_clipping"), ("valid", "")]
    assert "0.5% or more: WER" in project.voxloom("errors", "asr", "--by", "clipping")
    assert "median MOS" in project.project.paths.report.read_text()
    project.config["corpora"]["digits"]["quality"] = {"min_mos": 5}
    output = project.snakemake("manifests", ok=False)
    assert "no utterance of train is within" in output and "measure_quality" not in jobs(output)
