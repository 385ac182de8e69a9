"""Runs git, and reads its patches."""
