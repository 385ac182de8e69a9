"""The only reader of answers."""
