"""What uses the sandboxes with no broker: replaying, opening a shell and mining tasks."""
