"""The harness and the judge: the two processes that may run code."""
