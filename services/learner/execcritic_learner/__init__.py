"""Trains each role from its rollouts, and serves the policy."""
