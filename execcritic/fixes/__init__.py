"""Turns one episode into a pull request's summary and branch."""
