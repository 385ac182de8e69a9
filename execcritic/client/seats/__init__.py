"""The client with which an outside player takes an open seat."""
