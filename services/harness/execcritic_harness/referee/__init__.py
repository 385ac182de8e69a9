"""The harness's side of an episode."""
