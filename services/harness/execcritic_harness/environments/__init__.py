"""Building a task's Base and its Python, once."""
