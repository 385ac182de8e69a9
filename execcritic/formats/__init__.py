"""Other tools' formats, for `export` and `import`."""
