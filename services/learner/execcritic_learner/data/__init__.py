"""Makes groups and batches from live rollouts, logs and chat files."""
