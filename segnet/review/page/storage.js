/** The browser's own store, which may be full or forbidden. Keys are apart for each project. */

import { state } from "./state.js";

function prefix() {
  return `segnet/${state.overview?.project_id}/`;
}

/** @template Result @param {(store: Storage) => Result} use @returns {Result | undefined} */
function withStore(use) {
  try {
    return use(localStorage);
  } catch (error) {
    if (error instanceof DOMException) return undefined;
    throw error;
  }
}

/**
 * Whether it was kept.
 * @param {string} key
 * @param {unknown} value
 */
export function keep(key, value) {
  const isKept = withStore((store) => {
    store.setItem(prefix() + key, JSON.stringify(value));
    return true;
  });
  return isKept ?? false;
}

/** @param {string} key */
export function kept(key) {
  return JSON.parse(withStore((store) => store.getItem(prefix() + key)) ?? "null");
}

/** @param {string} key */
export function forget(key) {
  withStore((store) => store.removeItem(prefix() + key));
}

/**
 * In order.
 * @param {string} start
 */
export function keptKeys(start) {
  const keys = withStore((store) => Object.keys(store)) ?? [];
  const own = keys.filter((key) => key.startsWith(prefix() + start));
  return own.map((key) => key.slice(prefix().length)).sort();
}
