// The runs, and the heading that a run's pages share.

import { outcomeBar } from "./charts.js";
import { h, refill, table } from "./dom.js";
import { compact, counted, moment, NONE, percent, whole } from "./format.js";
import { empty } from "./marks.js";
import { link, replace } from "./places.js";

/** With no run, the pages are those of all runs. */
export function heading(run, current) {
  const tabs = run
    ? { episodes: "Episodes", report: "Report" }
    : { "": "Runs", episodes: "All episodes", comparison: "Compare" };
  const tab = ([name, text]) =>
    h("a", { href: link(name, { run }), "aria-current": name === current && "page" }, text);
  return h("header.heading", h("h1", run ?? "All runs"), h("nav.tabs", Object.entries(tabs).map(tab)));
}

const name = (run) => [
  h("a.stop.whole", { href: link("episodes", { run: run.name }), "data-key": run.name }, run.name),
  h(run.error ? "div.note.wrong" : "div.note.clipped", run.error || run.labels.join(", ")),
];
const change = (run, kind) =>
  run[kind] ? h(`b.ink.${kind === "harmed" ? "bad" : kind}`, whole(run[kind])) : NONE;

const COLUMNS = [
  ["Run", name, "wide"],
  ["Episodes", (run) => [whole(run.episodes), h("div.note", counted(run.tasks, "task"))], "number"],
  ["Outcomes", (run) => outcomeBar(run.outcomes, run.name), "outcomes"],
  ["Round 0", (run) => percent(run.round0_resolved, run.graded), "number"],
  ["Final", (run) => h("b", percent(run.resolved, run.graded)), "number"],
  ["Rescued", (run) => change(run, "rescued"), "number"],
  ["Harmed", (run) => change(run, "harmed"), "number"],
  ["Base-to-Gold", (run) => percent(...run.base_to_gold), "number"],
  ["Tokens", (run) => compact(run.tokens), "number"],
  ["Last event", (run) => moment(run.last), "number.note"],
  ["", (run) => h("a.above", { href: link("report", { run: run.name }) }, "Report")],
];

export function runs() {
  const body = h("div.card");
  const nothing = () =>
    empty("No logs here yet", "A folder that ", h("code", "--out"), " writes will appear by itself.");
  function show({ runs }) {
    if (runs.length === 1 && !location.hash) replace(link("episodes", { run: runs[0].name }));
    else refill(body, runs, () => (runs.length ? table(COLUMNS, runs, () => "tr.row") : nothing()));
  }
  return {
    root: h("div", heading(undefined, ""), body),
    crumbs: () => [],
    feeds: () => [{ name: "runs", query: {}, show }],
  };
}
