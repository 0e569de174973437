"""`voxloom doctor`, `plan` and `status`: questions before and during a run."""
