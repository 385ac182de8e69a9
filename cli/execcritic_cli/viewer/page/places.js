// Addresses. All that a page shows is named in its fragment, so any state can be linked to.

export function here() {
  const [, name, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { name, query: Object.fromEntries(new URLSearchParams(query)) };
}

export function encoded(query) {
  const given = Object.entries(query).filter(([, value]) => (value ?? "") !== "");
  return new URLSearchParams(given).toString().replaceAll("%3A", ":");
}

export const link = (name, query = {}) => `#/${name}?${encoded(query)}`.replace(/\?$/, "");

/** This page, with some of its query changed. */
export const changed = (changes) => link(here().name, { ...here().query, ...changes });

/** Goes there without a new entry in the history. */
export const replace = (address) => location.replace(address);
