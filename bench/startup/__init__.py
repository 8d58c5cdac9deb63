"""The time from the start of a process to a model's first result."""
