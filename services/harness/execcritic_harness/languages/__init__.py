"""Where each language keeps its tests."""
