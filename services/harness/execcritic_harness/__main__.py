"""Runs the harness or the judge, or checks that the sandbox which both need works on this machine."""

import asyncio

from execcritic.private import make_own_folders
from execcritic.service import entry
from execcritic.settings import Settings


def _harness(settings: Settings) -> None:
    from execcritic_harness.referee.service import serve

    make_own_folders(settings)
    serve(settings)


def _judge(settings: Settings) -> None:
    from execcritic_harness.judge.service import serve

    make_own_folders(settings)
    serve(settings)


def _check(settings: Settings) -> None:
    from execcritic_harness.offline.check import check_harness

    asyncio.run(check_harness(settings))


def main() -> None:
    commands = {"harness": _harness, "judge": _judge, "check": _check}
    parser = entry.make_parser("execcritic_harness", __doc__)
    parser.add_argument("command", nargs="?", default="harness", choices=commands)
    arguments = parser.parse_args()
    entry.run(arguments, commands[arguments.command])


if __name__ == "__main__":
    main()
