"""A filter that denies the kernel's keyrings, which no namespace of a sandbox keeps apart from others."""

import errno
import os
import struct

# For each machine, each kind of program that it runs, and its numbers for add_key, request_key and keyctl.
_X32 = 0x40000000
_KEY_CALLS: dict[str, dict[int, tuple[int, ...]]] = {
    "x86_64": {0xC000003E: (248, 249, 250, _X32 | 248, _X32 | 249, _X32 | 250), 0x40000003: (286, 287, 288)},
    "aarch64": {0xC00000B7: (217, 218, 219), 0x40000028: (309, 310, 311)},
}
_LOAD, _JUMP_IF_EQUAL, _RETURN = 0x20, 0x15, 0x06
_NUMBER, _KIND = 0, 4
_ALLOW, _DENY = 0x7FFF0000, 0x00050000 | errno.ENOSYS


def _program() -> bytes:
    steps = []
    for kind, numbers in _KEY_CALLS.get(os.uname().machine, {}).items():
        steps += [
            (_LOAD, 0, 0, _KIND),
            (_JUMP_IF_EQUAL, 0, 1 + 2 * len(numbers), kind),
            (_LOAD, 0, 0, _NUMBER),
        ]
        for number in numbers:
            steps += [(_JUMP_IF_EQUAL, 0, 1, number), (_RETURN, 0, 0, _DENY)]
    return b"".join(struct.pack("HBBI", *step) for step in (*steps, (_RETURN, 0, 0, _ALLOW)))


FILTER = _program()
