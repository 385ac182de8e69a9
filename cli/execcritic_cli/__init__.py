"""The execcritic command."""
