"""Augmented copies, features and filters."""
