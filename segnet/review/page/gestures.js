/** What a drag does, from the press of a button to its release. */

/** @import {Grid} from "./grid.js" */
/** @import {Plane} from "./plane.js" */
/** @import {Paint, Point} from "./types.js" */
import { diameter, ink } from "./brush.js";
import { currentWindow, setWindow } from "./contrast.js";
import { byId } from "./dom.js";
import { isInside, voxelAt } from "./grid.js";
import { send } from "./outbox.js";
import { showStroke } from "./slices.js";
import { classes, say, settings, state } from "./state.js";
import { Stroke } from "./stroke.js";

/** @typedef {{move?: (point: Point, event: PointerEvent) => void, end?: () => void}} Gesture */

const PIXELS_PER_WIDTH = 300;

/**
 * @param {Plane} plane
 * @param {Grid} grid
 * @param {number} index
 * @param {PointerEvent} event
 * @param {boolean} pans
 * @returns {Gesture}
 */
export function gestureFor(plane, grid, index, event, pans) {
  const start = plane.camera.pointOf(grid, event);
  if (event.button === 1 || pans) return { move: (to) => plane.camera.pan(grid, start, to) };
  if (event.button === 2) return windowing(event);
  if (settings.tool === "move" || event.shiftKey) return moving(plane, grid, index, start);
  if (!classes().length) {
    say("First name a structure, under Classes.");
    byId("new-name").focus();
    return {};
  }
  state.hidesMasks = false;
  if (state.value !== null) state.hiddenClasses.delete(state.value);
  if (settings.tool === "piece") return removing(plane, grid, index, start);
  const stroke = new Stroke(grid, index);
  const how = ink(event.altKey || settings.tool === "eraser");
  /** @type {(runs: number[]) => Paint} */
  const paint = (runs) => ({ kind: "paint", axis: plane.axis, runs, ...how });
  return (settings.tool === "outline" ? outlining : brushing)(plane, stroke, paint, start);
}

/** @param {PointerEvent} start @returns {Gesture} */
function windowing(start) {
  const [width, level] = currentWindow();
  return {
    move(_, { clientX, clientY }) {
      const wider = Math.exp((clientX - start.clientX) / PIXELS_PER_WIDTH);
      setWindow(width * wider, level + (width * (clientY - start.clientY)) / PIXELS_PER_WIDTH);
    },
  };
}

/**
 * @param {Plane} plane
 * @param {Grid} grid
 * @param {number} index
 * @param {Point} start
 * @returns {Gesture}
 */
function moving(plane, grid, index, start) {
  const move = (/** @type {Point} */ point) => {
    if (isInside(grid, point)) state.voxel = voxelAt(plane.axis, index, point);
  };
  move(start);
  return { move };
}

/**
 * @param {Plane} plane
 * @param {Grid} grid
 * @param {number} index
 * @param {Point} start
 * @returns {Gesture}
 */
function removing({ axis, shown }, grid, index, start) {
  if (isInside(grid, start)) {
    send({
      kind: "piece",
      voxel: voxelAt(axis, index, start),
      axis: settings.is3d ? null : axis,
      value: state.value,
      prediction: shown?.mask.prediction ?? null,
    });
  }
  return {};
}

/**
 * @param {Plane} _
 * @param {Stroke} stroke
 * @param {(runs: number[]) => Paint} paint
 * @param {Point} start
 * @returns {Gesture}
 */
function brushing(_, stroke, paint, start) {
  let last = start;
  const move = (/** @type {Point} */ point) => {
    const part = stroke.sweep(last, point, diameter(), settings.is3d);
    showStroke(paint(part), () => paint(stroke.runs));
    last = point;
  };
  move(start);
  return { move, end: () => finish(paint(stroke.runs)) };
}

/**
 * @param {Plane} plane
 * @param {Stroke} stroke
 * @param {(runs: number[]) => Paint} paint
 * @param {Point} start
 * @returns {Gesture}
 */
function outlining(plane, stroke, paint, start) {
  plane.corners = [start];
  return {
    move: (point) => plane.corners.push(point),
    end() {
      stroke.fill(plane.corners.splice(0));
      finish(paint(stroke.runs));
    },
  };
}

/** @param {Paint} paint */
function finish(paint) {
  showStroke(paint, null);
  if (!paint.runs.length) return;
  send(paint);
  if (paint.axis === state.axis) state.voxel = middleOf(paint);
}

/**
 * So that the small planes show what was just drawn.
 * @param {Paint} paint
 */
function middleOf({ axis, runs }) {
  let [x, y, count] = [0, 0, 0];
  for (let run = 0; run < runs.length; run += 4) {
    const [row, first, end] = runs.slice(run + 1, run + 4);
    x += ((first + end) / 2) * (end - first);
    y += (row + 0.5) * (end - first);
    count += end - first;
  }
  return voxelAt(axis, state.voxel[axis], [x / count, y / count]);
}
