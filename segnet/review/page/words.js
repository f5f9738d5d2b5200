/** Numbers, states and messages, as the page spells them. */

/** @import {State} from "./types.js" */

/**
 * In the order in which they need attention.
 * @type {Record<State, string>}
 */
export const STATES = {
  partial: "Partly drawn",
  edited: "Corrected",
  predicted: "Predicted",
  none: "No mask",
  labelled: "Labelled",
  accepted: "Accepted",
};

/** @param {number} count @param {string} noun */
export function plural(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

/** @param {number} value */
export function rounded(value) {
  return String(Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3)));
}

/** @param {number} seconds */
export function clock(seconds) {
  const whole = Math.max(Math.round(seconds), 0);
  return `${Math.floor(whole / 60)}:${String(whole % 60).padStart(2, "0")}`;
}

/**
 * The server's messages go on from "Error:".
 * @param {unknown} error
 */
export function sentence(error) {
  const text = error instanceof Error ? error.message : String(error);
  // A first word that is more than letters is a name or a key, and keeps its case.
  return text.replace(/^[a-z](?=[a-z]* )/, (letter) => letter.toUpperCase());
}
