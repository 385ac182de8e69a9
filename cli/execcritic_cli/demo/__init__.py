"""The demo: a real bug, and scripted turns for both agents."""
