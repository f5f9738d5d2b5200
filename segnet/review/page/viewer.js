/** The three planes together, and the pointer on them. */

/** @import {Gesture} from "./gestures.js" */
/** @import {Axis} from "./types.js" */
import { byId } from "./dom.js";
import { gestureFor } from "./gestures.js";
import { AXES, clamp, isFlat, pointIn } from "./grid.js";
import { Plane } from "./plane.js";
import { changed, onChange, settings, state } from "./state.js";

const PIXELS_PER_SLICE = 40; // Touchpads scroll in small steps, and wheels in large ones.

export const planes = AXES.map((axis) => new Plane(axis));
/** @type {Gesture | null} */
let gesture = null;
let isSpaceDown = false;

export function isDragging() {
  return gesture !== null;
}

export function endGesture() {
  gesture?.end?.();
  gesture = null;
  changed();
}

/** @param {Axis} axis @param {number} steps */
export function scroll(axis, steps) {
  const size = state.open?.scan.axes[axis].size ?? 1;
  state.voxel[axis] = clamp(state.voxel[axis] + steps, 0, size - 1);
  changed();
}

/**
 * The large plane, round the pointer or else the crosshair.
 * @param {number} factor
 */
export function zoom(factor) {
  const { camera, grid, pointer } = planes[state.axis];
  if (grid) camera.magnify(grid, factor, pointer ?? pointIn(state.axis, state.voxel));
}

export function startViewer() {
  for (const plane of planes) {
    byId("planes").append(plane.element);
    listenTo(plane);
  }
  for (const kind of /** @type {const} */ (["keydown", "keyup"])) {
    addEventListener(kind, ({ code }) => {
      if (code === "Space") isSpaceDown = kind === "keydown";
    });
  }
  addEventListener("blur", () => {
    isSpaceDown = false;
  });
  addEventListener("pagehide", endGesture);
  onChange(draw);
}

function draw() {
  const isSingle = settings.isSingle || !state.open || isFlat(state.open.scan);
  if (state.open) byId("planes").classList.toggle("single", isSingle);
  for (const { element, axis } of state.open ? planes : []) {
    element.classList.toggle("large", axis === state.axis);
    element.hidden = isSingle && axis !== state.axis;
  }
  for (const plane of planes) plane.draw();
}

/** @param {Plane} plane */
function listenTo(plane) {
  const { canvas, camera } = plane;
  canvas.oncontextmenu = (event) => event.preventDefault();
  canvas.onpointerdown = (event) => {
    if (gesture || !plane.grid || !plane.shown) return;
    event.preventDefault();
    if (document.activeElement instanceof HTMLElement) document.activeElement.blur();
    canvas.setPointerCapture(event.pointerId);
    state.voxel[plane.axis] = plane.shown.mask.index;
    gesture = gestureFor(plane, plane.grid, plane.shown.mask.index, event, isSpaceDown);
    changed();
  };
  canvas.onpointermove = (event) => {
    const { grid } = plane;
    if (!grid) return;
    const all = event.getCoalescedEvents?.() ?? [];
    for (const own of canvas.hasPointerCapture(event.pointerId) ? [...all, event] : []) {
      gesture?.move?.(camera.pointOf(grid, own), own);
    }
    plane.pointer = camera.pointOf(grid, event);
    changed();
  };
  canvas.onpointerup = endGesture;
  canvas.onpointercancel = endGesture;
  canvas.onpointerleave = () => {
    plane.pointer = null;
    changed();
  };
  listenToWheel(plane);
}

/** @param {Plane} plane */
function listenToWheel(plane) {
  let turned = 0;
  const onWheel = (/** @type {WheelEvent} */ event) => {
    event.preventDefault();
    const { grid, camera } = plane;
    if (!grid || gesture) return;
    const pixels = event.deltaY * (event.deltaMode ? PIXELS_PER_SLICE : 1);
    if (event.ctrlKey || event.metaKey || grid.depth.size === 1) {
      const factor = Math.exp(-clamp(pixels, -25, 25) / 125);
      camera.magnify(grid, factor, camera.pointOf(grid, event));
      changed();
      return;
    }
    turned += pixels;
    if (Math.abs(turned) >= PIXELS_PER_SLICE) {
      scroll(plane.axis, Math.sign(turned));
      turned = 0;
    }
  };
  plane.element.addEventListener("wheel", onWheel, { passive: false });
}
