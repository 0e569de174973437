"""Which utterances each step sees, and their arrays. Imports no torch."""
