// Episodes of one run or of all, a page at a time. The server filters and sorts.

import { fill, h, refill, table } from "./dom.js";
import { compact, counted, duration, fixed, NONE, sentence, whole, words } from "./format.js";
import { badge, dot, empty, pips, tone } from "./marks.js";
import { changed, here, link, replace } from "./places.js";
import { heading } from "./runs.js";

const TYPING_MS = 150;
const FACETS = {
  outcome: "Outcome",
  test: "Test",
  ending: "Ending",
  gate_failure: "Gate failure",
  masked: "Masked by",
  runner: "Runner",
  label: "Label",
  player: "Player",
};

function facet(name, counts, chosen) {
  const option = ([value, count]) =>
    h(
      "a",
      {
        href: changed({ [name]: value === chosen ? "" : value, page: "" }),
        "aria-current": value === chosen,
        "data-key": `${name} ${value}`,
        title: value,
      },
      ["outcome", "test"].includes(name) && dot(tone(value)),
      h("span", ["label", "player"].includes(name) ? value : words(value)),
      h("small", whole(count)),
    );
  return (
    counts.length > 0 &&
    h("section", { "aria-label": FACETS[name] }, h("h3", FACETS[name]), counts.map(option))
  );
}

function columns(query, labelled) {
  const order = query.sort ?? "task";
  const sorting = (text, name, first = name) => {
    const sort = order === name ? `-${name}` : order === `-${name}` ? name : first;
    const arrow = order === name ? " ↑" : order === `-${name}` ? " ↓" : "";
    return h("a", { href: changed({ sort, page: "" }), "data-key": `sort ${name}` }, text, arrow);
  };
  const figure = (text, name, format) => [
    sorting(text, name, `-${name}`),
    (row) => (row[name] ? format(row[name]) : NONE),
    "number",
  ];
  const name = (row) => {
    const href = link("episode", { run: row.run, id: row.id, ...query, page: "", all: query.run ? "" : 1 });
    const more = [
      !query.run && row.run,
      labelled && row.label,
      `sample ${row.sample}`,
      row.player && `played by ${row.player}`,
    ];
    return [
      h("a.stop.whole", { href, title: row.why, "data-key": `${row.run} ${row.id}` }, row.task || row.id),
      h("small", more.filter(Boolean).join(" · ")),
      h("div.note.clipped", sentence(row.why)),
    ];
  };
  return [
    [sorting("Task", "task"), name, "wide"],
    [sorting("Outcome", "outcome"), (row) => badge(row.outcome)],
    [sorting("Test", "test"), (row) => row.test && [dot(tone(row.test)), row.test]],
    [sorting("Rounds", "rounds", "-rounds"), (row) => pips(row.verdicts)],
    [
      h("span", { title: "Test / repair" }, "Rewards"),
      (r) => `${fixed(r.test_reward)} / ${fixed(r.repair_reward)}`,
      "number",
    ],
    figure("Turns", "turns", whole),
    figure("Tokens", "tokens", compact),
    figure("Time", "seconds", duration),
  ];
}

export function pager(text, previous, next, noun) {
  const button = (key, sign, href, title) =>
    h(
      "a.button",
      { href, title, "aria-label": title, "aria-disabled": !href, "data-press": key, "data-key": key },
      sign,
    );
  return [
    h("span.note", text),
    button("[", "‹", previous, `Previous ${noun}`),
    button("]", "›", next, `Next ${noun}`),
  ];
}

export function episodes({ run }) {
  let typing;
  const oninput = () => {
    clearTimeout(typing);
    typing = setTimeout(
      () => search.isConnected && replace(changed({ q: search.value, page: "" })),
      TYPING_MS,
    );
  };
  const hint = "Search tasks, models and reasons";
  const search = h("input", { type: "search", placeholder: hint, "aria-label": hint, oninput });
  const [facets, total, pages, body] = [h("aside.facets"), h("span.total"), h("span.pager"), h("div.card")];

  function show(found) {
    const { query } = here();
    const narrowed = ["q", ...Object.keys(FACETS)].some((name) => query[name]);
    const turned = (by) =>
      found.page + by >= 1 && found.page + by <= found.pages && changed({ page: found.page + by });
    const nothing = () =>
      found.error
        ? empty("This log cannot be read", found.error)
        : empty(narrowed ? "No episode matches" : "No episodes yet");
    refill(facets, [found.facets, query], () =>
      Object.keys(FACETS).map((n) => facet(n, found.facets[n], query[n])),
    );
    fill(
      total,
      h("b", counted(found.total, "episode")),
      narrowed && h("a", { href: link("episodes", { run }) }, "Clear filters"),
    );
    fill(pages, pager(`Page ${whole(found.page)} of ${whole(found.pages)}`, turned(-1), turned(1), "page"));
    refill(body, [found.rows, found.error, query], () =>
      found.rows.length
        ? table(columns(query, found.facets.label.length > 1), found.rows, () => "tr.row")
        : nothing(),
    );
  }

  return {
    root: h(
      "div",
      heading(run, "episodes"),
      h("div.listing", facets, h("div", h("div.tools", search, total, pages), body)),
    ),
    crumbs: () => [[run ?? "All episodes"]],
    feeds(query) {
      if (document.activeElement !== search) search.value = query.q ?? "";
      return [{ name: "episodes", query, show }];
    },
  };
}
