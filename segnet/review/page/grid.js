/** How a slice lies among a scan's three axes. The server has turned them, so none is flipped. */

/** @import {Axis, Point, ScanInfo, Voxel} from "./types.js" */

/** @type {Axis[]} */
export const AXES = [0, 1, 2];

/**
 * Those along which a slice's rows and its columns are counted.
 * @param {Axis} axis
 * @returns {[Axis, Axis]}
 */
export function axesIn(axis) {
  return [axis === 0 ? 1 : 0, axis === 2 ? 1 : 2];
}

/** @param {ScanInfo} scan @param {Axis} axis */
export function gridOf(scan, axis) {
  const [down, across] = axesIn(axis);
  return { depth: scan.axes[axis], rows: scan.axes[down], columns: scan.axes[across] };
}

/** @typedef {ReturnType<typeof gridOf>} Grid */

/** @param {Grid} grid @param {Point} point */
export function isInside({ rows, columns }, [x, y]) {
  return x >= 0 && y >= 0 && x < columns.size && y < rows.size;
}

/** @param {Axis} axis @param {number} index @param {Point} point */
export function voxelAt(axis, index, [x, y]) {
  const voxel = [Math.floor(y), Math.floor(x)];
  voxel.splice(axis, 0, index);
  return /** @type {Voxel} */ (voxel);
}

/** @param {Axis} axis @param {Voxel} voxel @returns {Point} */
export function pointIn(axis, voxel) {
  const [down, across] = axesIn(axis);
  return [voxel[across] + 0.5, voxel[down] + 0.5];
}

/** @param {ScanInfo} scan */
export function isFlat(scan) {
  return scan.axes.some((axis) => axis.size === 1);
}

/**
 * The smallest side of a voxel.
 * @param {ScanInfo} scan
 */
export function finest(scan) {
  const spacings = scan.axes.filter((axis) => axis.size > 1).map((axis) => axis.spacing);
  return spacings.length ? Math.min(...spacings) : 1;
}

/** @param {number} value @param {number} low @param {number} high */
export function clamp(value, low, high) {
  return Math.min(Math.max(value, low), high);
}
