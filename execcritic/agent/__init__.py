"""The agent loop that both roles share."""
