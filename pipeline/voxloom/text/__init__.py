"""Normalisation, tokenizers and error rates."""
