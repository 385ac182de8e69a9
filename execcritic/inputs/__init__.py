"""The files that people give us: tasks, predictions, tests and labelled candidates."""
