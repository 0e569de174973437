"""Text normalisation and grapheme-to-phoneme conversion (G2P), for speech synthesis."""
