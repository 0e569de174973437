"""Sends results that are on the disk to an experiment tracker. No job waits for it."""
