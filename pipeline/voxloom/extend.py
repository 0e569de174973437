"""The public Python interface for adding a model family. docs/extending.md walks through one."""

from voxloom.config.base import Settings
from voxloom.config.data import Features, Waveform
from voxloom.config.presets import Budget, Preset
from voxloom.data.batches import Batch
from voxloom.families.audio_tokenizer import Coder, CoderBackend
from voxloom.families.backend import Backend
from voxloom.families.base import Family
from voxloom.families.recognizer import Emission, RecognizerBackend
from voxloom.families.synthesizer import AudioBackend, Request, SynthesizerBackend
from voxloom.training.task import Task, Term, Watch

__all__ = [
    "AudioBackend",
    "Backend",
    "Batch",
    "Budget",
    "Coder",
    "CoderBackend",
    "Emission",
    "Family",
    "Features",
    "Preset",
    "RecognizerBackend",
    "Request",
    "Settings",
    "SynthesizerBackend",
    "Task",
    "Term",
    "Watch",
    "Waveform",
]
