"""The harness's side of a run: its API, its scheduler and the reports of its episodes."""
