"""Submits runs to a harness, follows them, and keeps their rollout logs."""
