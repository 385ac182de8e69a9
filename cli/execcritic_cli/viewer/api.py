"""What the page asks for. It asks again each second, and is told by ETag when nothing has changed."""

import asyncio
import json
import re
from collections.abc import Callable

from aiohttp import web
from aiohttp.typedefs import Handler

from execcritic.analysis.report import compare
from execcritic.errors import InputError
from execcritic.logs import Episode, Log
from execcritic.protocol.names import ID_PATTERN
from execcritic_cli.viewer import Json, diffs, story
from execcritic_cli.viewer.index import Index, RunEntry, explain, stamp_of
from execcritic_cli.viewer.listing import Listing, number_in, overview


class ViewerApi:
    def __init__(self, index: Index) -> None:
        self._index = index

    def routes(self, root: str) -> list[web.RouteDef]:
        from_index = (self.runs, self.episodes, self.around, self.report, self.comparison)
        from_file = (self.episode, self.chat, self.diff)
        return [
            *(
                web.get(f"{root}/api/{ask.__name__}", self._answer(ask, self._index_tag))
                for ask in from_index
            ),
            *(web.get(f"{root}/api/{ask.__name__}", self._answer(ask, self._file_tag)) for ask in from_file),
            web.get(f"{root}/api/patch", self._patch_file),
        ]

    def runs(self, request: web.Request) -> Json:
        return {"runs": [overview(run) for run in self._index.runs.values()]}

    def episodes(self, request: web.Request) -> Json:
        return Listing(self._runs(request), request.query).page()

    def around(self, request: web.Request) -> Json:
        run, name = self._run(request), request.query.get("id", "")
        entry = run.entries.get(name)
        every = Listing(list(self._index.runs.values()), {})
        listing = Listing(list(self._index.runs.values()) if "all" in request.query else [run], request.query)
        return {**listing.around(run.name, name), "task": every.of_task(entry.summary.task) if entry else []}

    def report(self, request: web.Request) -> Json:
        run = self._run(request)
        return {"report": run.report, "outcomes": overview(run)["outcomes"], "error": run.error}

    def comparison(self, request: web.Request) -> Json:
        runs = self._runs(request)
        return {**compare({run.name: run.summaries for run in runs})}

    def episode(self, request: web.Request) -> Json:
        run = self._run(request)
        return story.tell(self._episode(request), run)

    def chat(self, request: web.Request) -> Json:
        return self._episode(request).chat(request.query.get("seat", ""), number_in(request.query, "turn"))

    def diff(self, request: web.Request) -> Json:
        return diffs.coloured(self._patch(request))

    async def _patch_file(self, request: web.Request) -> web.Response:
        try:
            patch = await asyncio.to_thread(self._patch, request)
        except Exception as error:
            return _refusal(error)
        name = f"{request.query['id']}.step{number_in(request.query, 'step')}.patch"
        return web.Response(body=patch, headers={"Content-Disposition": f'attachment; filename="{name}"'})

    def _answer(self, ask: Callable[[web.Request], Json], tag_of: Callable[[web.Request], str]) -> Handler:
        def respond(request: web.Request) -> web.Response:
            # The tag is taken first, so that it is never newer than the body.
            tag, progress = f'"{tag_of(request)}"', self._progress()
            headers = {"ETag": tag, "Progress": progress}
            if request.headers.get("If-None-Match") == tag:
                return web.Response(status=304, headers=headers)
            text = json.dumps(ask(request), separators=(",", ":"), allow_nan=False)
            return web.json_response(text=text, headers=headers)

        async def handler(request: web.Request) -> web.Response:
            self._index.wanted.set()
            try:
                return await asyncio.to_thread(respond, request)
            except Exception as error:
                return _refusal(error)

        return handler

    def _progress(self) -> str:
        """Returns `read/all`, counting episodes, or nothing once all are read."""
        runs = self._index.runs.values()
        read, unread = sum(len(run.entries) for run in runs), sum(run.unread for run in runs)
        return f"{read}/{read + unread}" if unread or not self._index.scanned else ""

    def _index_tag(self, request: web.Request) -> str:
        return str(self._index.version)

    def _file_tag(self, request: web.Request) -> str:
        run, name = self._named(request)
        changed, size = stamp_of(Log(run.folder).events_file(name).stat())
        return "-".join(map(str, (changed, size, *run.rewards_of(name).values())))

    def _runs(self, request: web.Request) -> list[RunEntry]:
        """Returns the runs that a request names, or all of them."""
        runs = self._index.runs
        if missing := [name for name in request.query.getall("run", ()) if name not in runs]:
            raise InputError(f"There is no run named {missing[0]} here.")
        return [runs[name] for name in dict.fromkeys(request.query.getall("run", runs))]

    def _run(self, request: web.Request) -> RunEntry:
        if "run" not in request.query:
            raise InputError("Name a run.")
        return self._runs(request)[0]

    def _named(self, request: web.Request) -> tuple[RunEntry, str]:
        run, name = self._run(request), request.query.get("id", "")
        if not re.fullmatch(ID_PATTERN, name) or not Log(run.folder).events_file(name).exists():
            raise InputError(f"{run.name} has no episode {name}.")
        return run, name

    def _episode(self, request: web.Request) -> Episode:
        run, name = self._named(request)
        return Log(run.folder).episode(name)

    def _patch(self, request: web.Request) -> bytes:
        event = self._episode(request).step(number_in(request.query, "step")).event
        return event.turn_executed.change or event.bundle_gated.bundle.patch or event.round_checked.patch


def _refusal(error: Exception) -> web.Response:
    return web.json_response({"error": explain(error)}, status=400 if isinstance(error, InputError) else 500)
