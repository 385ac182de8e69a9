"""Renders events, results and progress for a terminal."""
