// One episode. A live update touches only the steps that are new, so what the reader opened stays open.

import { showChat } from "./chat.js";
import { h, refill } from "./dom.js";
import { pager } from "./episodes.js";
import { judgement, notice, setUp, siblings, tiles } from "./facts.js";
import { counted, seatName, sentence, whole, words } from "./format.js";
import { badge, dot } from "./marks.js";
import { changed, here, link, replace } from "./places.js";
import { placeOf, stepNode } from "./steps.js";
import { timeline } from "./timeline.js";

const SOURCES = { oracle: "the oracle, from the hidden tests", supplied: "supplied" };

/** The query of the list that led here. */
function listQuery({ id, turn, step, seen, all, run, ...filters }) {
  return { run: all ? "" : run, ...filters };
}

function lane(name) {
  const [head, steps, foot] = [h("header"), h("div.steps"), h("p.doing")];
  const root = h(
    `section.lane.${name === "repair" ? "repair" : "test"}`,
    { "aria-label": name },
    head,
    steps,
    foot,
  );
  function show(seat, seats) {
    const model = [seat.model, seat.version !== seat.model && seat.version].filter(Boolean).join(" @ ");
    const who = seat.player ? `played by ${seat.player}` : model || SOURCES[seat.source];
    refill(head, seat, () => [
      h("h2", seatName(name, seats)),
      h("span.who.clipped", { title: who }, who),
      h(
        "span.note",
        [seat.turns > 0 && counted(seat.turns, "turn"), words(seat.ending)].filter(Boolean).join(" · "),
      ),
    ]);
    refill(foot, seat.doing, () => seat.doing && [dot("live"), h("span.clipped", seat.doing)]);
  }
  return { root, steps, show };
}

export function episode({ run, id }) {
  const [title, neighbours, figures] = [h("div.title"), h("span.pager"), h("div.tiles.card")];
  const [warning, issue, judge, others, more] = Array.from({ length: 5 }, () => h("div"));
  const sides = { test: h("div.side"), repair: h("div.side") };
  const [lanes, nodes, time] = [new Map(), new Map(), timeline()];
  let story, reached;

  function toggleAll() {
    const turns = [...root.querySelectorAll(".turn")];
    const opening = turns.some((turn) => !turn.open);
    for (const turn of turns) opening ? turn.unfold() : (turn.open = false);
  }

  /** Goes to the step that the address names, once it exists. */
  function reach() {
    const { query } = here();
    const named = (step) =>
      `${step.step}` === query.step || (query.turn && placeOf(step).turn === query.turn);
    const step = story?.steps.find(named);
    if (!step || reached === location.hash) return;
    reached = location.hash;
    const node = nodes.get(step.step);
    root.querySelector(".step.chosen")?.classList.remove("chosen");
    node.classList.add("chosen");
    node.unfold();
    node.firstChild.focus({ preventScroll: true });
    node.scrollIntoView({ block: "nearest" });
    if (!query.seen || step.kind !== "turn") return document.querySelector("dialog")?.remove();
    const chat = showChat({ run, id, seat: step.seat, turn: step.turn });
    chat.addEventListener("close", () => here().query.seen && replace(changed({ seen: "" })));
  }

  /** Topics are read side by side, so what a model said can arrive after the step that ran it. */
  function place(step) {
    const [old, told] = [nodes.get(step.step), JSON.stringify({ ...step, at: 0 })];
    if (old?.told === told) return;
    const node = Object.assign(stepNode(step, story), { told });
    node.addEventListener("focusin", () => time.choose(step.step));
    nodes.set(step.step, node);
    if (!old) return lanes.get(step.seat).steps.append(node);
    const focused = old.contains(document.activeElement);
    if (old.open) node.unfold();
    old.replaceWith(node);
    if (focused) node.firstChild.focus({ preventScroll: true });
  }

  function show(now) {
    story = { ...now, run };
    refill(title, [story.task, story.why, story.outcome], () => [
      h("div", h("h1", story.task || id), badge(story.outcome)),
      h("p.why", sentence(story.why)),
    ]);
    refill(issue, story.issue, () => {
      const summary = h(
        "summary",
        h("h2", "Issue"),
        h(
          "span.clipped",
          story.issue
            .trim()
            .slice(0, 300)
            .replace(/\s*\n\s*/g, " · "),
        ),
      );
      return story.issue && h("details.card.padded.issue", summary, h("pre", story.issue));
    });
    refill(warning, [story.fallen_back_to, story.agents_reason], () => notice(story));
    refill(figures, now, () => tiles(story));
    refill(judge, [story.judged, story.balanced_accuracy], () => judgement(story));
    refill(more, [story.about, story.recipe], () => setUp(story));
    time.show(story);
    for (const seat of story.seats) {
      if (!lanes.has(seat.name)) {
        lanes.set(seat.name, lane(seat.name));
        sides[seat.name === "repair" ? "repair" : "test"].append(lanes.get(seat.name).root);
      }
      lanes.get(seat.name).show(seat, story.seats);
    }
    story.steps.forEach(place);
    reach();
  }

  function showAround(found) {
    const to = (key) => key && changed({ run: key[0], id: key[1], turn: "", step: "", seen: "" });
    const text = `${whole(found.place)} of ${whole(found.total)}`;
    refill(
      neighbours,
      found,
      () => found.total > 1 && pager(text, to(found.previous), to(found.next), "episode"),
    );
    refill(others, found.task, () => siblings(found.task, { run, id }));
  }

  const opener = h("button", { type: "button", "data-press": "e", onclick: toggleAll }, "Open all turns");
  const top = h("header.heading", title, h("div.tools", opener, neighbours));
  const both = h("div.lanes", sides.test, sides.repair);
  const root = h("div.episode", top, warning, figures, issue, time.root, both, judge, others, more);
  return {
    root,
    crumbs: (query) => [[query.all ? "All episodes" : run, link("episodes", listQuery(query))], [id]],
    feeds(query) {
      reached = null;
      reach();
      return [
        { name: "episode", query: { run, id }, show },
        { name: "around", query: { ...listQuery(query), run, id, all: query.all }, show: showAround },
      ];
    },
  };
}
