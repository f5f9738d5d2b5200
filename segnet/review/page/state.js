/** All that the page knows. Whoever changes it calls `changed`, and each part draws itself anew. */

/** @import {Axis, CaseRow, CaseStatus, Overview, ScanInfo, Voxel} from "./types.js" */

/** These are kept between visits, for each project. */
export const settings = {
  /** @type {"move" | "brush" | "eraser" | "outline" | "piece"} */
  tool: "brush",
  /** The diameter in voxels of the finest axis is 2 to the power of a quarter of this. */
  brushStep: 11,
  is3d: false,
  /**
   * Null until the user says, and then the masks tell.
   * @type {boolean | null}
   */
  mayOverlap: null,
  isFilled: true,
  opacity: 0.35,
  showsDoubt: false,
  isSingle: false,
  channel: "",
  /**
   * By channel. See contrast.js.
   * @type {Record<string, [number, number]>}
   */
  windows: {},
  order: "name",
  minutes: 2,
};

export const state = {
  /** @type {Overview | null} */
  overview: null,
  /** @type {Map<string, CaseRow>} */
  rows: new Map(),
  rowsVersion: 0,
  /** The case that is open, or being opened. */
  name: "",
  /** @type {{scan: ScanInfo, status: CaseStatus} | null} */
  open: null,
  /** Why it cannot be opened. */
  failure: "",
  /** The user has edited it, so a new prediction waits to be asked for. */
  isTouched: false,
  /**
   * Where the three planes meet.
   * @type {Voxel}
   */
  voxel: [0, 0, 0],
  /**
   * Of the large plane.
   * @type {Axis}
   */
  axis: 0,
  /**
   * Of the class to paint; null for the background.
   * @type {number | null}
   */
  value: null,
  hidesMasks: false,
  /** @type {Set<number>} */
  hiddenClasses: new Set(),
  /** Why the server cannot be reached. */
  disconnection: "",
  toast: "",
};

/** @type {(() => void)[]} */
const parts = [];
let isDue = false;
let toastTimer = 0;

/** @param {() => void} draw */
export function onChange(draw) {
  parts.push(draw);
}

export function changed() {
  if (isDue) return;
  isDue = true;
  requestAnimationFrame(() => {
    isDue = false;
    for (const draw of parts) draw();
  });
}

/** @param {string} words */
export function say(words) {
  state.toast = words;
  clearTimeout(toastTimer);
  if (words) toastTimer = setTimeout(() => say(""), 3000 + 50 * words.length);
  changed();
}

/** @param {CaseStatus} status */
export function takeStatus(status) {
  const open = state.open;
  if (open?.status.name === status.name && status.revision >= open.status.revision) {
    open.status = status;
    changed();
  }
}

export function classes() {
  return state.overview?.classes ?? [];
}

export function mayOverlap() {
  return classes().length > 1 && (settings.mayOverlap ?? state.open?.status.has_overlaps ?? false);
}
