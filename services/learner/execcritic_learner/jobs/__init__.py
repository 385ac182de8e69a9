"""Starts a training job's processes, and keeps its folder."""
