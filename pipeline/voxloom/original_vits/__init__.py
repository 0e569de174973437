"""`voxloom import`: checkpoints of the original VITS code (github.com/jaywalnut310/vits)."""
