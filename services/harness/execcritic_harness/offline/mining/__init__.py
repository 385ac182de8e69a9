"""`tasks mine`: tasks from a repository's own history."""
