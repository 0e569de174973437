"""The public Python interface to a saved recogniser."""

from voxloom.api.recognizer import Recognizer, Stream, Transcript, Word
from voxloom.util.errors import VoxloomError

__all__ = ["Recognizer", "Stream", "Transcript", "VoxloomError", "Word"]
