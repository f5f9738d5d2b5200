/** A voxel holds one code, which stands for all its classes. The page numbers its own codes. */

/** @import {Mode} from "./types.js" */

export const NOT_DRAWN = 0;
export const BACKGROUND = 1;

/**
 * The classes' values, by code.
 * @type {number[][]}
 */
export const entries = [[], []];
const codes = new Map([["", BACKGROUND]]);

/** @param {number[]} values */
export function codeOf(values) {
  const sorted = [...new Set(values)].sort((one, other) => one - other);
  const code = codes.get(sorted.join()) ?? entries.push(sorted) - 1;
  codes.set(sorted.join(), code);
  return code;
}

/** @param {number} code */
export function valuesOf(code) {
  return entries[code] ?? [];
}

/**
 * What painting makes of each code.
 * @param {number | null} value
 * @param {Mode} mode
 */
export function painter(value, mode) {
  /** @type {number[]} */
  const known = [];
  return (/** @type {number} */ code) => {
    if (known[code] === undefined) {
      const others = mode === "replace" ? [] : valuesOf(code).filter((own) => own !== value);
      known[code] = codeOf(mode === "remove" || value === null ? others : [...others, value]);
    }
    return known[code];
  };
}
