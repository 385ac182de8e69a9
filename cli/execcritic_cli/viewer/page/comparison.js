// Several runs beside each other.

import { intervals, legend, panel, stacked } from "./charts.js";
import { h, refill, table } from "./dom.js";
import { counted, fixed, NONE, percent, whole } from "./format.js";
import { empty } from "./marks.js";
import { link } from "./places.js";
import { heading } from "./runs.js";

function matrix(cells) {
  const values = (name) => [...new Set(cells.map((cell) => cell[name]))];
  const resolved = (tests, agent) => {
    const cell = cells.find((one) => one.tests === tests && one.repair_agent === agent);
    return cell
      ? [
          h("b", percent(cell.resolved, cell.graded)),
          h("div.note", `${whole(cell.resolved)} of ${whole(cell.graded)}`),
        ]
      : NONE;
  };
  const agents = values("repair_agent").map((agent) => [agent, (tests) => resolved(tests, agent), "number"]);
  const note = "Resolved at the end. Runs with the same source and agent are pooled.";
  return panel(
    "Source of the tests, by repair agent",
    note,
    table([["Tests", (tests) => tests, "wide"], ...agents], values("tests")),
  );
}

function overlap(one) {
  const parts = [
    { name: "only with these tests", count: one.only_generated_fails, kind: "bad" },
    { name: "with both", count: one.both_fail, kind: "plain" },
    { name: "only with the oracle", count: one.only_oracle_fails, kind: "warn" },
  ];
  const note = `Tests: ${one.tests}. Repair: ${one.repair_agent}. ${counted(one.tasks, "shared task")}, Jaccard ${fixed(one.jaccard)}.`;
  return panel("Tasks that fail, beside the oracle's", note, stacked(parts), legend(parts));
}

function page({ logs, table: cells, overlaps }) {
  const named = ([run, found]) => [h("a", { href: link("report", { run }), "data-key": run }, run), found];
  const graded = Object.entries(logs)
    .filter(([, found]) => found.graded)
    .map(named);
  if (!graded.length)
    return h("div.card", empty("Nothing to compare", "No run has patches that hidden tests judged."));
  return [
    panel(
      "Gain from feedback",
      "Final less Round 0, in points, with a paired 95% interval over tasks.",
      intervals(graded),
    ),
    h("div.panels", matrix(cells), overlaps.map(overlap)),
  ];
}

export function comparison() {
  const body = h("div.report");
  return {
    root: h("div", heading(undefined, "comparison"), body),
    crumbs: () => [["Compare"]],
    feeds: () => [{ name: "comparison", query: {}, show: (found) => refill(body, found, () => page(found)) }],
  };
}
