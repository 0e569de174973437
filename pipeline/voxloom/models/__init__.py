"""Plain modules that know nothing of files or configs."""
