"""Seats that an outside agent or a person plays in place of a model."""
