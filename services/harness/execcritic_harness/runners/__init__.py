"""Running a task's tests and reading a result for each."""
