"""Beam search for CTC and transducers, with language model and hotword fusion."""
