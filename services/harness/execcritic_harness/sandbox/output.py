"""A job's output, of which only the two ends are kept."""

KEPT_BYTES = 1 << 20
"""Of each end."""


class Output:
    def __init__(self) -> None:
        self.size = 0
        self._head = bytearray()
        self._tail = bytearray()

    def add(self, data: bytes) -> None:
        self.size += len(data)
        room = KEPT_BYTES - len(self._head)
        self._head += data[:room]
        self._tail += data[room:]
        del self._tail[:-KEPT_BYTES]

    def text(self) -> str:
        gap = b"\n[... cut ...]\n" if self.size > 2 * KEPT_BYTES else b""
        return (self._head + gap + self._tail).decode(errors="replace")
