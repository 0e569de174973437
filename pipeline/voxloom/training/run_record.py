"""`run.json`: what a folder's checkpoints were trained with."""

from dataclasses import asdict, dataclass, field
from typing import Any

from voxloom.config.paths import RunPaths
from voxloom.migrate.settings import FIRST_WEIGHTS, unrecorded_inputs, upgraded_run
from voxloom.util.errors import VoxloomError, check_format
from voxloom.util.files import Record, read_json, write_json

FORMAT = 3
NOT_RECORDED = "?"  # in place of a digest that an earlier release did not keep


@dataclass
class RunRecord:
    """A run resumes only while its `settings` and `inputs` are the config's."""

    settings: Record
    inputs: dict[str, str]  # digests of the data, tokens, codec, noise and first weights
    preset: Record | None = None  # kept, so that a later release's presets change no run
    auto: dict[str, Any] = field(default_factory=dict)  # the values of `auto` settings, likewise
    data_settings: Record = field(default_factory=dict)  # to say why the data has changed
    options: str = ""  # a key of the settings that may change during a run
    restart: str = ""  # the token of the forced restart that began it
    end: Record | None = None  # the last step, and the length that was asked for, once finished
    format: int = FORMAT

    def changed_inputs(self, now: dict[str, str]) -> list[str]:
        unknown = unrecorded_inputs(self.format)
        unknown += ("revision",)  # the same weights may come from a folder, or from a later commit
        unknown += tuple(name for name, digest in self.inputs.items() if digest == NOT_RECORDED)
        names = (name for name in self.inputs | now if name not in unknown)
        changed = (name for name in names if self.inputs.get(name) != now.get(name))
        return ["start" if name == FIRST_WEIGHTS else name for name in changed]

    def matches(self, other: "RunRecord") -> bool:
        return self.settings == other.settings and not self.changed_inputs(other.inputs)

    def write(self, paths: RunPaths) -> None:
        inputs = {name: value for name, value in self.inputs.items() if name != FIRST_WEIGHTS}
        write_json(paths.identity, asdict(self) | {"inputs": inputs, "format": FORMAT})

    @classmethod
    def read(cls, paths: RunPaths) -> "RunRecord | None":
        try:
            stored = read_json(paths.identity)
            check_format(stored["format"], FORMAT, paths.identity)
            return cls(**upgraded_run(stored, paths))
        except FileNotFoundError:
            return None
        except (ValueError, KeyError, TypeError):
            raise VoxloomError(
                f"{paths.identity} is damaged. Restore it; or delete it, and the checkpoints "
                "beside it are set aside."
            ) from None
