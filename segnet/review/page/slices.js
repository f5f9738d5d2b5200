/** The slices of the open case: fetched as they are needed, with their neighbours, and kept. */

/** @import {Axis, Paint} from "./types.js" */
import { channelNumber } from "./contrast.js";
import { gridOf } from "./grid.js";
import { MaskSlice } from "./masks.js";
import { outbox } from "./outbox.js";
import { get } from "./server.js";
import { changed, state } from "./state.js";

/** @typedef {{low: number, step: number, steps: Uint16Array}} ImageSlice */

const MOST_PIXELS = 12e6;
const NEIGHBOURS = [1, -1, 2, -2];
const RETRY_MS = 1000;

/** @type {Map<string, ImageSlice>} */
let images = new Map();
/** @type {Map<string, MaskSlice>} */
let masks = new Map();
/**
 * Each plane has one request under way, so that quick scrolling skips slices.
 * @type {Set<Axis>}
 */
let busy = new Set();
/**
 * The one under the pointer, which is not in the outbox yet.
 * @type {(() => Paint) | null}
 */
let unfinished = null;

export function forgetSlices() {
  [images, masks, busy] = [new Map(), new Map(), new Set()];
}

outbox.events.addEventListener("refused", () => {
  for (const mask of masks.values()) mask.revision = 0;
});

/**
 * Null until it is here. Its masks may be older ones, until the new ones come.
 * @param {Axis} axis
 * @param {number} index
 */
export function sliceAt(axis, index) {
  const size = state.open?.scan.axes[axis].size ?? 0;
  const near = axis === state.axis ? NEIGHBOURS.map((step) => index + step) : [];
  const lacking = [index, ...near].find((own) => own >= 0 && own < size && !isFresh(axis, own));
  if (lacking !== undefined && !busy.has(axis)) void fetchSlice(axis, lacking);
  const [image, mask] = [images.get(imageKey(axis, index)), masks.get(`${axis} ${index}`)];
  return image && mask ? { image, mask } : null;
}

/** @param {Paint} part @param {(() => Paint) | null} whole Null once the stroke has ended. */
export function showStroke(part, whole) {
  unfinished = whole;
  for (const mask of masks.values()) mask.paint(part);
  changed();
}

/** @param {Axis} axis @param {number} index */
function imageKey(axis, index) {
  return `${axis} ${index} ${channelNumber()}`;
}

/** @param {Axis} axis @param {number} index */
function isFresh(axis, index) {
  return images.has(imageKey(axis, index)) && isCurrent(masks.get(`${axis} ${index}`));
}

/** @param {{revision: number} | undefined} mask */
function isCurrent(mask) {
  return (mask?.revision ?? 0) >= (state.open?.status.revision ?? 1);
}

/** @param {Axis} axis @param {number} index */
async function fetchSlice(axis, index) {
  const planes = busy.add(axis);
  try {
    await Promise.all([fetchImage(axis, index), fetchMask(axis, index)]);
  } catch {
    // The page says so when the server is gone.
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
  planes.delete(axis);
  changed();
}

/** @param {Axis} axis @param {number} index */
async function fetchImage(axis, index) {
  const [store, key] = [images, imageKey(axis, index)];
  if (store.has(key)) return;
  const query = { case: state.name, axis, index, channel: channelNumber() };
  const bytes = await (await get("image", query)).arrayBuffer();
  const [low, step] = new Float32Array(bytes, 0, 2);
  const steps = new Uint16Array(bytes, 8);
  put(store, key, { low, step, steps }, steps.length);
}

/** @param {Axis} axis @param {number} index */
async function fetchMask(axis, index) {
  const [store, key, open] = [masks, `${axis} ${index}`, state.open];
  if (!open || isCurrent(store.get(key))) return;
  const answer = await (await get("masks", { case: state.name, axis, index })).json();
  // An older one would lack strokes that have left the outbox since.
  if (store !== masks || !isCurrent(answer)) return;
  const { rows, columns } = gridOf(open.scan, axis);
  const mask = new MaskSlice(answer, axis, index, columns.size, rows.size);
  for (const { edit } of outbox.waiting) {
    if (edit.kind === "paint" && edit.case === state.name) mask.paint(edit);
  }
  if (unfinished) mask.paint(unfinished());
  put(store, key, mask, mask.drawn.length);
}

/**
 * @template Slice
 * @param {Map<string, Slice>} store
 * @param {string} key
 * @param {Slice} slice
 * @param {number} pixels
 */
function put(store, key, slice, pixels) {
  store.delete(key);
  store.set(key, slice);
  const most = Math.min(Math.max(MOST_PIXELS / pixels, 10), 100);
  for (const oldest of store.keys()) {
    if (store.size > most) store.delete(oldest);
  }
}
