"""Kernels, each with a GPU path and a CPU path behind one function."""
