"""Reading results: `voxloom compare`, `voxloom errors` and the report."""
