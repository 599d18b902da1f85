"""Child processes: pools that run tasks, and a supervisor. No child outlives its parent."""
