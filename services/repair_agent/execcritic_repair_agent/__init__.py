"""The repair agent's service."""
