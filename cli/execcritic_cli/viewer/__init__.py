"""`execcritic view`: rollout logs in a web page."""
