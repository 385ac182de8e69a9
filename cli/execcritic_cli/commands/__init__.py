"""The commands. Each parses its flags, calls the library and renders what it returns."""
