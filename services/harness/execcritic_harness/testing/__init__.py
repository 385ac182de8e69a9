"""Tests that a team can run against its own plug-ins. They need pytest."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.sandbox_contract")
