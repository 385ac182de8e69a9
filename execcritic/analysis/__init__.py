"""What can be said of a rollout log from the log alone."""
