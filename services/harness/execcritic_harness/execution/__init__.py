"""Runs tests on a fresh Base, and says what the result means."""
