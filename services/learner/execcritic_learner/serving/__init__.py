"""Serves the policy, with vLLM or with a small server that has the same API."""
