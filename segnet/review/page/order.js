/** The cases as the list has them: those that fit the search, in the chosen order. */

/** @import {CaseRow} from "./types.js" */
import { byId, changeWatcher } from "./dom.js";
import { settings, state } from "./state.js";
import { STATES } from "./words.js";

const byName = new Intl.Collator("en", { numeric: true }).compare;
const isStale = changeWatcher();
/** @type {string[]} */
let names = [];
/** @type {CaseRow[]} */
let listed = [];

/** @type {Record<string, (row: CaseRow) => number>} */
const RANKS = {
  name: () => 0,
  doubt: (row) => (row.state === "accepted" ? 3 : (row.confidence ?? 2)),
  state: (row) => Object.keys(STATES).indexOf(row.state),
};

export function listedCases() {
  const words = byId("search", HTMLInputElement).value.toLowerCase().split(/\s+/);
  if (isStale(state.rowsVersion, words, settings.order)) {
    if (names.length !== state.rows.size) names = [...state.rows.keys()].sort(byName);
    const rank = RANKS[settings.order] ?? RANKS.name;
    listed = names
      .flatMap((name) => state.rows.get(name) ?? [])
      .filter((row) => {
        const text = `${row.name} ${STATES[row.state]}`.toLowerCase();
        return words.every((word) => text.includes(word));
      })
      .sort((one, other) => rank(one) - rank(other));
  }
  return listed;
}

/** @param {number} steps */
export function neighbour(steps) {
  const rows = listedCases();
  return rows[Math.max(rows.findIndex((row) => row.name === state.name) + steps, -1)]?.name;
}

/**
 * The one to look at after this case. By doubt, that is the first, wherever this one is now.
 * @param {string} name
 */
export function nextToReview(name) {
  const rows = listedCases();
  const place = settings.order === "name" ? rows.findIndex((row) => row.name === name) + 1 : 0;
  const onwards = [...rows.slice(place), ...rows.slice(0, place)];
  return onwards.find((row) => row.state !== "accepted" && row.name !== name)?.name;
}
