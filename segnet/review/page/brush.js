/** What the tools paint with. */

/** @import {Mode} from "./types.js" */
import { finest } from "./grid.js";
import { BACKGROUND_COLOUR } from "./layers.js";
import { classes, mayOverlap, settings, state } from "./state.js";

export const MOST_BRUSH_STEP = 28;

/** In the unit of the scan's spacing. */
export function diameter() {
  return 2 ** (settings.brushStep / 4) * (state.open ? finest(state.open.scan) : 1);
}

/** @param {boolean} erases @returns {{value: number | null, mode: Mode}} */
export function ink(erases) {
  if (state.value !== null && mayOverlap()) {
    return { value: state.value, mode: erases ? "remove" : "add" };
  }
  return { value: erases ? null : state.value, mode: "replace" };
}

export function inkColour() {
  const own = classes().find((one) => one.value === state.value);
  return settings.tool === "eraser" ? "#ffffff" : (own?.colour ?? BACKGROUND_COLOUR);
}
