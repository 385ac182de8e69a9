// Charts, as boxes whose figures stand beside them in text.

import { h } from "./dom.js";
import { percent, points, share, whole } from "./format.js";
import { dot, OUTCOMES, tone } from "./marks.js";
import { link } from "./places.js";

export const panel = (title, note, ...body) =>
  h("section.card.padded.panel", h("h2", title), h("p.note", note), body);

/** A part is { name, count, kind, href }. */
export function stacked(parts) {
  const piece = ({ name, count, kind, href }) =>
    count > 0 &&
    h(`a.${kind}`, { href, title: `${name}: ${whole(count)}`, tabindex: -1, style: { flexGrow: count } });
  return h("div.stacked", parts.map(piece));
}

export function legend(parts) {
  const key = ({ name, count, kind, href }) =>
    h(
      href ? "a" : "span",
      { href, "data-key": href },
      dot(kind),
      name,
      count !== undefined && h("b", whole(count)),
    );
  return h("div.legend", parts.filter(({ count }) => count !== 0).map(key));
}

export const outcomeParts = (counts, run) =>
  OUTCOMES.map((name) => ({
    name,
    count: counts[name] ?? 0,
    kind: tone(name),
    href: link("episodes", { run, outcome: name }),
  }));

export const outcomeBar = (counts, run) => stacked(outcomeParts(counts, run));

export function bars(parts, all) {
  const row = ({ name, count, kind, href }) =>
    h(
      href ? "a.gauge" : "div.gauge",
      { href, "data-key": href },
      h("span.clipped", name),
      h("span.rail", h(`i.${kind}`, { style: { width: share(count, all) } })),
      h("b", percent(count, all)),
      h("small", whole(count)),
    );
  return h("div.gauges", parts.map(row));
}

export function verdictOn({ gain_interval: [low, high] }) {
  return low > 0 ? ["good", "helped"] : high < 0 ? ["bad", "harmed"] : ["plain", "made no clear difference"];
}

export const intervalText = ({ gain_interval: [low, high] }) => `${points(low)} to ${points(high)}`;

/** Gains and their intervals on one scale around zero. A row is [name, report]. */
export function intervals(rows) {
  const reach = Math.ceil(20 * Math.max(...rows.flatMap(([, one]) => one.gain_interval.map(Math.abs)))) / 20;
  const at = (gain) => share(gain + reach, 2 * reach);
  const row = ([name, one]) => {
    const [low, high] = one.gain_interval;
    const range = h("i.range", { style: { left: at(low), width: share(high - low, 2 * reach) } });
    const plot = h(`div.plot.${verdictOn(one)[0]}`, range, h("i.point", { style: { left: at(one.gain) } }));
    return [h("span.clipped", name), plot, h("b", points(one.gain)), h("small", intervalText(one))];
  };
  const axis = h(
    "div.axis",
    [points(-reach), "0", points(reach)].map((text) => h("small", text)),
  );
  return h("div.intervals", rows.map(row), h("span"), axis);
}
