"""Runs the repair agent. It reads `repair.observations`, asks a model, and writes `repair.actions`."""

from execcritic.service import entry
from execcritic.settings import Settings


def _serve(settings: Settings) -> None:
    from execcritic.agent.service import serve
    from execcritic_repair_agent.role import ROLE

    serve(ROLE, settings)


if __name__ == "__main__":
    entry.run(entry.make_parser("execcritic_repair_agent", __doc__).parse_args(), _serve)
