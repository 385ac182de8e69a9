"""The test agent's service."""
