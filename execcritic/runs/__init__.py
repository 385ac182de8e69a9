"""A run: many episodes under one preset and one budget."""
