"""The sound quality of a corpus's cuts: measured once for each sound, and held to limits."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from voxloom.audio.quality import Quality
from voxloom.config.base import Settings
from voxloom.config.corpus import QualityLimits
from voxloom.data.cuts import FORMAT, Cut
from voxloom.data.preprocess import samples_of
from voxloom.util.errors import DamagedFileError
from voxloom.util.files import read_records, record_writer


class Meter:
    """Measures cuts, or recalls their scores. Threads may share it."""

    def __init__(self, known: dict[str, Quality]) -> None:
        self._known, self.used = known, dict[str, Quality]()

    def __call__(self, cut: Cut) -> Quality:
        if not (quality := self._known.get(cut.audio_digest)):
            rate = cut.audio.sample_rate
            quality = Quality.of(samples_of(cut, rate, Settings()), rate)
        self.used[cut.audio_digest] = quality
        return quality


@contextmanager
def meter(cache: Path) -> Iterator[Meter]:
    known = {}
    with suppress(OSError, DamagedFileError):  # they are measured again
        known = read_qualities(cache)
    yield (made := Meter(known))
    write_qualities(cache, made.used)


def read_qualities(*paths: Path) -> dict[str, Quality]:
    """By each cut's `audio_digest`."""
    rows = read_records(*paths)
    return {row["sound"]: Quality(*(row[name] for name in Quality._fields)) for row in rows}


def write_qualities(path: Path, qualities: dict[str, Quality]) -> None:
    with record_writer(path) as write:
        for sound, quality in sorted(qualities.items()):
            write({"format": FORMAT, "sound": sound, **quality._asdict()})


def fault_of(quality: Quality, limits: QualityLimits) -> str:
    """The limit that it misses, if any."""
    misses = {
        "min_mos": quality.mos < limits.min_mos,
        "min_bandwidth": quality.bandwidth < limits.min_bandwidth,
        "max_clipping": quality.clipping > limits.max_clipping,
    }
    return next((f"quality.{limit}" for limit, is_missed in misses.items() if is_missed), "")
