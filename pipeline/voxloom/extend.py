"""The public Python interface for adding a model family. docs/extending.md walks through it."""

from voxloom.config.base import Settings
from voxloom.config.data import Features, Waveform
from voxloom.config.presets import Budget, Preset
from voxloom.data.batches import Batch
from voxloom.families.audio_tokenizer import Coder, CoderBackend
from voxloom.families.backend import Backend
from voxloom.families.base import Capacity, Family, NeededModel
from voxloom.families.huggingface.backend import PublishedBackend, PublishedTask
from voxloom.families.huggingface.family import PublishedArch, PublishedFamily, fine_tuning_preset
from voxloom.families.recognizer import Emission, RecognizerBackend
from voxloom.families.synthesizer import AudioBackend, Request, SynthesizerBackend
from voxloom.training.task import Task, Term, Watch

__all__ = [
    "AudioBackend",
    "Backend",
    "Batch",
    "Budget",
    "Capacity",
    "Coder",
    "CoderBackend",
    "Emission",
    "Family",
    "Features",
    "NeededModel",
    "Preset",
    "PublishedArch",
    "PublishedBackend",
    "PublishedFamily",
    "PublishedTask",
    "RecognizerBackend",
    "Request",
    "Settings",
    "SynthesizerBackend",
    "Task",
    "Term",
    "Watch",
    "Waveform",
    "fine_tuning_preset",
]
