"""Voxloom: one config file takes a speech corpus to a trained, scored model."""
