/** The voxels of a stroke, as runs: slice, row, first column and end column, one after another. */

/** @import {Grid} from "./grid.js" */
/** @import {Point} from "./types.js" */
import { clamp, isInside } from "./grid.js";

export class Stroke {
  /**
   * By slice and row: the ends of its runs.
   * @type {Map<number, [number, number][]>}
   */
  #rows = new Map();

  /** @param {Grid} grid @param {number} index */
  constructor(grid, index) {
    this.grid = grid;
    this.index = index;
  }

  get runs() {
    const height = this.grid.rows.size;
    return [...this.#rows].flatMap(([key, spans]) =>
      spans.flatMap((span) => [Math.floor(key / height), key % height, ...span]),
    );
  }

  /**
   * Move a disc or a ball along a line. It takes the voxels whose centres it covers, and always
   * those under the pointer. Returns their runs.
   * @param {Point} from @param {Point} to @param {number} diameter @param {boolean} isBall
   */
  sweep(from, to, diameter, isBall) {
    const { depth } = this.grid;
    const radius = diameter / 2;
    const reach = isBall ? Math.floor(radius / depth.spacing) : 0;
    const runs = this.#trace(from, to);
    const last = Math.min(this.index + reach, depth.size - 1);
    for (let slice = Math.max(this.index - reach, 0); slice <= last; slice++) {
      const away = (slice - this.index) * depth.spacing;
      this.#capsule(runs, slice, from, to, Math.sqrt(Math.max(radius ** 2 - away ** 2, 0)));
    }
    return runs;
  }

  /**
   * The voxels whose centres lie inside an outline.
   * @param {Point[]} corners
   */
  fill(corners) {
    /** @type {number[]} */
    const runs = [];
    for (let row = 0; row < this.grid.rows.size; row++) {
      const y = row + 0.5;
      const crossings = corners.flatMap(([x0, y0], number) => {
        const [x1, y1] = corners[(number + 1) % corners.length];
        const x = x0 + ((y - y0) / (y1 - y0)) * (x1 - x0);
        return y0 <= y === y1 <= y ? [] : [{ x, turn: y1 > y0 ? 1 : -1 }];
      });
      crossings.sort((one, other) => one.x - other.x);
      // By the winding, so that an outline that goes round a little too far gets no hole.
      let winding = 0;
      crossings.forEach(({ x, turn }, number) => {
        winding += turn;
        const end = crossings[number + 1]?.x ?? x;
        if (winding) this.#add(runs, this.index, row, Math.ceil(x - 0.5), Math.ceil(end - 0.5));
      });
    }
    return runs;
  }

  /** @param {Point} from @param {Point} to */
  #trace([x0, y0], [x1, y1]) {
    /** @type {number[]} */
    const runs = [];
    const steps = Math.ceil(Math.max(Math.abs(x1 - x0), Math.abs(y1 - y0), 1));
    for (let step = 0; step <= steps; step++) {
      const x = Math.floor(x0 + ((x1 - x0) * step) / steps);
      const y = Math.floor(y0 + ((y1 - y0) * step) / steps);
      if (isInside(this.grid, [x, y])) this.#add(runs, this.index, y, x, x + 1);
    }
    return runs;
  }

  /**
   * @param {number[]} runs
   * @param {number} slice
   * @param {Point} from
   * @param {Point} to
   * @param {number} radius
   */
  #capsule(runs, slice, [x0, y0], [x1, y1], radius) {
    const { rows, columns } = this.grid;
    const [dx, dy] = [(x1 - x0) * columns.spacing, (y1 - y0) * rows.spacing];
    const covers = (/** @type {number} */ column, /** @type {number} */ row) => {
      const x = (column + 0.5 - x0) * columns.spacing;
      const y = (row + 0.5 - y0) * rows.spacing;
      const along = clamp((x * dx + y * dy) / (dx * dx + dy * dy || 1), 0, 1);
      return (x - along * dx) ** 2 + (y - along * dy) ** 2 <= radius ** 2;
    };
    const [top, bottom] = span(y0, y1, radius / rows.spacing, rows.size);
    const [left, right] = span(x0, x1, radius / columns.spacing, columns.size);
    for (let row = top; row < bottom; row++) {
      let [first, end] = [left, right];
      while (first < end && !covers(first, row)) first++;
      while (first < end && !covers(end - 1, row)) end--;
      this.#add(runs, slice, row, first, end);
    }
  }

  /**
   * @param {number[]} runs
   * @param {number} slice
   * @param {number} row
   * @param {number} from
   * @param {number} to
   */
  #add(runs, slice, row, from, to) {
    let [first, end] = [Math.max(from, 0), Math.min(to, this.grid.columns.size)];
    if (first >= end) return;
    runs.push(slice, row, first, end);
    const key = slice * this.grid.rows.size + row;
    /** @type {[number, number][]} */
    const apart = [];
    for (const [start, stop] of this.#rows.get(key) ?? []) {
      if (stop < first || start > end) apart.push([start, stop]);
      else [first, end] = [Math.min(first, start), Math.max(end, stop)];
    }
    this.#rows.set(key, [...apart, [first, end]]);
  }
}

/** @param {number} one @param {number} other @param {number} margin @param {number} size */
function span(one, other, margin, size) {
  const [low, high] = [Math.min(one, other) - margin, Math.max(one, other) + margin];
  return [clamp(Math.floor(low), 0, size), clamp(Math.ceil(high), 0, size)];
}
