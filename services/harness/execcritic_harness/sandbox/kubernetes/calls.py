"""Runs a script of ours as root in a pod, with files going in and out on one connection."""

import asyncio
import contextlib
import io
import json
import os
import tarfile
from collections.abc import Iterator, Mapping
from typing import IO

import aiohttp

from execcritic_harness.sandbox.interface import SandboxError
from execcritic_harness.sandbox.kubernetes.pod import Pod
from execcritic_harness.sandbox.output import Output

KEEP = "/run/keep"
"""Root's own folder."""

_INPUT, _OUTPUT, _ERRORS, _STATUS = range(4)
_PIECE_BYTES = 256 << 10
# This version of the protocol cannot close the input, so its length is given.
_RECEIVE = f"""exec 5>&2 2>&1; image_path=$PATH image_folder=$PWD; export PATH=/usr/sbin:/usr/bin:/sbin:/bin
rm -rf {KEEP}/in && mkdir -pm 700 {KEEP} {KEEP}/in && cd {KEEP}/in && head -c "$0" | tar -xmf - && . ./main"""

Files = Mapping[str, bytes | IO[bytes]]


class FailedError(SandboxError):
    """The script did not end well. A pod that is killed looks the same."""


async def call(
    pod: Pod, script: str, files: Files, seconds: float, result: IO[bytes], inherit: bool = False
) -> Output:
    """Runs a script of ours in a pod.

    The script starts in a folder that holds `files`. What it writes to descriptor 5 goes to `result`. With
    `inherit` it has the image's variables, which are safe only until a job of an agent's has run.
    """
    given = {"main": script.encode(errors="surrogateescape"), **files}
    streams = {name: io.BytesIO(data) if isinstance(data, bytes) else data for name, data in given.items()}
    headers = {name: _header(name, stream) for name, stream in streams.items()}
    length = sum(len(header.tobuf()) + header.size + _padding(header) for header in headers.values())
    argv = [*(() if inherit else ("/usr/bin/env", "-i")), "/bin/bash", "-pc", _RECEIVE, str(length + 1024)]
    output, status = Output(), b""
    try:
        async with asyncio.timeout(seconds), pod.api.execute(pod.name, argv) as socket:
            sending = asyncio.create_task(_send(socket, _tar(headers, streams)))
            try:
                async for message in socket:
                    if message.type != aiohttp.WSMsgType.BINARY or not message.data:
                        continue
                    channel, data = message.data[0], message.data[1:]
                    if channel == _OUTPUT:
                        output.add(data)
                    elif channel == _ERRORS:
                        result.write(data)
                    elif channel == _STATUS:
                        status += data
            finally:
                sending.cancel()
    except TimeoutError:
        raise SandboxError(f"the pod did not answer in {seconds:.0f} s") from None
    try:
        ending = json.loads(status)
    except ValueError:
        ending = {"message": "the connection was lost"}
    if ending.get("status") != "Success":
        raise FailedError(f"{ending.get('message')}. {output.text().strip()[-500:]}".strip())
    return output


async def _send(socket: aiohttp.ClientWebSocketResponse, pieces: Iterator[bytes]) -> None:
    """Sends the script its input. If the script stops reading, its status says why."""
    with contextlib.suppress(aiohttp.ClientError, ConnectionError):
        message = bytearray([_INPUT])
        for piece in pieces:
            message += piece
            if len(message) >= _PIECE_BYTES:
                await socket.send_bytes(bytes(message))
                del message[1:]
        await socket.send_bytes(bytes(message) + bytes(1024))


def _header(name: str, stream: IO[bytes]) -> tarfile.TarInfo:
    header = tarfile.TarInfo(name)
    header.size, header.mode = stream.seek(0, os.SEEK_END), 0o755
    stream.seek(0)
    return header


def _padding(header: tarfile.TarInfo) -> int:
    return -header.size % tarfile.BLOCKSIZE


def _tar(headers: Mapping[str, tarfile.TarInfo], streams: Mapping[str, IO[bytes]]) -> Iterator[bytes]:
    """Yields a tar of the files piece by piece, because a layer can be large."""
    for name, header in headers.items():
        yield header.tobuf()
        while piece := streams[name].read(_PIECE_BYTES):
            yield piece
        yield bytes(_padding(header))
