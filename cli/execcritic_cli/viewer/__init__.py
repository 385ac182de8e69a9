"""`execcritic view`: rollout logs in a web page."""

from typing import Any

Json = dict[str, Any]
