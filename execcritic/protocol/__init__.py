"""The rules of an episode, as pure functions of its events."""
