"""The `voxloom` command."""
