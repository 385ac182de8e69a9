"""Serving the policy: vLLM on GPUs, and elsewhere a small server with the same API."""
