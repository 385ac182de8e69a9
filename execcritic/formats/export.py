"""`execcritic export`. Episodes are read, written and let go one at a time."""

import json
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from execcritic.analysis.summaries import seat_rewards
from execcritic.errors import InputError, OperationalError
from execcritic.files import write_lines
from execcritic.formats import atif
from execcritic.logs import Episode, Log
from execcritic.logs.outputs import frozen_tests, kept_tests, prediction
from execcritic.private import make_private
from execcritic.protocol.names import Role, role_of
from execcritic.settings import Settings

Json = dict[str, Any]


@dataclass
class Export:
    logs: list[Log]
    settings: Settings
    roles: Collection[Role]
    only_successes: bool = True
    sample: int | None = None
    left_out: Counter[str] = field(default_factory=Counter)
    """Rollouts, by the reason."""
    instances: Counter[str] = field(default_factory=Counter)
    """Predictions, by their task."""

    def write(self, kind: str, out: str) -> int:
        """Returns the number of rows, trajectories or traces."""
        if "://" in out:
            if kind != "otlp" or not out.startswith(("http://", "https://")):
                raise InputError("only `otlp` can go to a URL, and only by HTTP. Give --out a file.")
            return self._send(out)
        path = Path(out)
        if any(
            path.resolve().is_relative_to((log.folder / name).resolve())
            for log in self.logs
            for name in ("events", "run.json")
        ):
            raise InputError(f"{out} is part of the log. Give --out another file.")
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "atif" and (path.is_dir() or not path.suffix):
            if not path.exists():
                make_private(path)
            return sum(write_lines(path / f"{one['session_id']}.json", [one]) for one in self._atif())
        if path.is_dir():
            raise InputError(f"{out} is a folder. Give --out a file.")
        if kind == "parquet":
            return self._parquet(path)
        return write_lines(path, getattr(self, f"_{kind}")())

    def _episodes(self) -> Iterator[Episode]:
        return (one for log in self.logs for one in log if self.sample in (None, one.state.spec.sample))

    def _test_rewards(self) -> dict[tuple[str, str], float]:
        """A test's reward depends on its group, so it takes a pass of its own."""
        logs = self.logs if "test" in self.roles else ()
        return {key: r for log in logs for key, r in seat_rewards(log, self.settings.rewards).items()}

    def _parquet(self, path: Path) -> int:
        from execcritic.formats import parquet

        given = self.roles, self.settings.rewards, self._test_rewards(), self.left_out
        return parquet.write(path, (row for one in self._episodes() for row in parquet.rows_of(one, *given)))

    def _sft(self) -> Iterator[Json]:
        for episode in self._episodes():
            sft_examples = dict(episode.sft_examples(self.roles, self.only_successes))
            for name, seat in episode.state.seats.items():
                if chat := sft_examples.get(name):
                    yield {
                        "messages": list(map(_for_templates, chat["messages"])),
                        # As text, since a table cannot hold schemas that differ from tool to tool.
                        "tools": json.dumps(chat["tools"]),
                        "episode_id": episode.id,
                        "instance_id": episode.state.spec.instance_id,
                        "role": role_of(name),
                        "player": seat.player,
                    }
                elif seat.turns and role_of(name) in self.roles:
                    self.left_out["it did not succeed; --all takes it"] += 1

    def _atif(self) -> Iterator[Json]:
        rewards = self._test_rewards()
        for episode in self._episodes():
            result = episode.result(self.settings.rewards).row()
            result["test_reward"] = rewards.get((episode.id, "test-0"), result["test_reward"])
            if trajectory := atif.write(episode, self.roles, result):
                yield trajectory
            else:
                self.left_out["no model played it"] += 1

    def _swebench(self) -> Iterator[Json]:
        for row in (episode.result().row() for episode in self._episodes()):
            if row["patch"] is None or row["masked"]:
                self.left_out["it is masked, or has no patch"] += 1
            else:
                self.instances[row["instance_id"]] += 1
                yield prediction(row)

    def _swt(self) -> Iterator[Json]:
        for episode in self._episodes():
            kept = [patch.decode(errors="surrogateescape") for patch in kept_tests(episode.state)]
            if test := next((t for t in frozen_tests(episode.state) if t["model_patch"] in kept), None):
                self.instances[test["instance_id"]] += 1
                yield {key: test[key] for key in ("instance_id", "model_name_or_path", "model_patch")}
            else:
                self.left_out["it has no frozen test of its own"] += 1

    def _traces(self) -> Iterator[list[Any]]:
        from execcritic.formats import otlp

        for episode in self._episodes():
            if spans := list(otlp.spans_of(episode)):
                yield spans
            else:
                self.left_out["it was imported, and has no times"] += 1

    def _otlp(self) -> Iterator[Json]:
        from execcritic.formats import otlp

        return map(otlp.as_json, self._traces())

    def _send(self, url: str) -> int:
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
        from opentelemetry.sdk.trace.export import SpanExportResult

        exporter, count = OTLPSpanExporter(f"{url.rstrip('/').removesuffix('/v1/traces')}/v1/traces"), 0
        for spans in self._traces():
            if exporter.export(spans) != SpanExportResult.SUCCESS:
                raise OperationalError(
                    f"the receiver took only {count} traces. Check --out and OTEL_EXPORTER_OTLP_HEADERS."
                )
            count += 1
        return count


def _for_templates(message: Json) -> Json:
    """Chat templates take reasoning under its older name, and a call's arguments as an object."""
    shaped: Json = {
        key: message[key] for key in ("role", "content", "tool_call_id", "step_loss_mask") if key in message
    }
    if thought := message.get("reasoning") or message.get("reasoning_content"):
        shaped["reasoning_content"] = thought
    if calls := message.get("tool_calls"):
        shaped["tool_calls"] = [
            {
                "id": c["id"],
                "type": "function",
                "function": {**c["function"], "arguments": json.loads(c["function"]["arguments"])},
            }
            for c in calls
        ]
    return shaped
