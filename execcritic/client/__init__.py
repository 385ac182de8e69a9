"""Submits runs to a harness, follows them, and keeps their rollout logs."""

import logging

logging.getLogger(__name__).addHandler(logging.NullHandler())
