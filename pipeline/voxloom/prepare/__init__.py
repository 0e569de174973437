"""Augmented copies, features, filters and the training index."""
