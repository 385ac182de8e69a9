// Shows the page that the address names. A page is { root, feeds(query), crumbs(query) }.

import { comparison } from "./comparison.js";
import { fill, h, plain, refill } from "./dom.js";
import { episode } from "./episode.js";
import { episodes } from "./episodes.js";
import { whole } from "./format.js";
import { listenForKeys } from "./keys.js";
import { here, link } from "./places.js";
import { report } from "./report.js";
import { runs } from "./runs.js";
import { follow, Refusal } from "./server.js";

const PAGES = new Map(Object.entries({ episodes, episode, report, comparison }));

const [main, crumbs, status, problem] = ["main", "#crumbs", "#status", "#problem"].map((selector) =>
  document.querySelector(selector),
);
let page, identity, following;

function route() {
  const { name, query } = here();
  following?.abort();
  following = new AbortController();
  const wanted = JSON.stringify([name, query.run, query.id]);
  if (wanted !== identity) {
    [page, identity] = [(PAGES.get(name) ?? runs)(query), wanted];
    document.querySelector("dialog")?.remove();
    main.replaceChildren(page.root);
    scrollTo(0, 0);
  }
  const trail = [["Runs", link("")], ...page.crumbs(query)];
  fill(
    crumbs,
    trail.map(([text, href], at) => (at < trail.length - 1 ? h("a", { href }, text) : h("span", text))),
  );
  document.title = plain(`${trail.at(-1)[0]} · ExecCritic`);
  const states = [];
  page.feeds(query).forEach((feed, at) =>
    follow(feed, following.signal, (state) => {
      states[at] = state;
      tell(states.find((one) => one?.error) ?? state);
    }),
  );
}

function tell({ error, progress }) {
  const lost = error && !(error instanceof Refusal);
  const [read, all] = (progress ?? "").split("/");
  const reading = progress && `Reading ${whole(read)} of ${whole(all)}`;
  const [kind, text] = lost ? ["bad", "Not connected"] : reading ? ["warn", reading] : ["good", "Live"];
  refill(status, text, () => [h(`i.dot.${kind}`), text]);
  const message = lost ? `The page cannot be updated (${error.message}). It keeps trying.` : error?.message;
  refill(problem, [message], () => message);
  problem.hidden = !error;
}

addEventListener("hashchange", route);
listenForKeys();
route();
