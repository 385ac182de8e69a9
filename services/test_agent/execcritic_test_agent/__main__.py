"""Runs the test agent. It reads `test.observations`, asks a model, and writes `test.actions`."""

from execcritic.service import entry
from execcritic.settings import Settings


def _serve(settings: Settings) -> None:
    from execcritic.agent.service import serve
    from execcritic_test_agent.role import ROLE

    serve(ROLE, settings)


if __name__ == "__main__":
    entry.run(entry.make_parser("execcritic_test_agent", __doc__).parse_args(), _serve)
