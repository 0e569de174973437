"""A module for each model family: the only place where data meets a model."""
