/** Where a slice lies on its canvas, in its true proportions. */

/** @import {Grid} from "./grid.js" */
/** @import {Point} from "./types.js" */
import { clamp } from "./grid.js";

const MARGIN_PIXELS = 26; // Room for the marks of orientation.

export class Camera {
  zoom = 1;
  /**
   * The place in the canvas's middle, in shares of the slice.
   * @type {Point}
   */
  centre = [0.5, 0.5];

  /** @param {HTMLCanvasElement} canvas */
  constructor(canvas) {
    this.canvas = canvas;
  }

  reset() {
    [this.zoom, this.centre] = [1, [0.5, 0.5]];
  }

  /**
   * It keeps its zoom, since the next case mostly needs the same.
   * @param {Grid} grid
   * @param {Point} point
   */
  lookAt({ rows, columns }, [x, y]) {
    this.centre = this.zoom === 1 ? [0.5, 0.5] : [x / columns.size, y / rows.size];
  }

  /**
   * From a slice's columns and rows to the canvas's CSS pixels.
   * @param {Grid} grid
   */
  matrix({ rows, columns }) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const fit = Math.min(
      Math.max(width - 2 * MARGIN_PIXELS, 1) / (columns.size * columns.spacing),
      Math.max(height - 2 * MARGIN_PIXELS, 1) / (rows.size * rows.spacing),
    );
    return new DOMMatrix()
      .translate(width / 2, height / 2)
      .scale(fit * this.zoom * columns.spacing, fit * this.zoom * rows.spacing)
      .translate(-this.centre[0] * columns.size, -this.centre[1] * rows.size);
  }

  /** @param {Grid} grid @param {{clientX: number, clientY: number}} event @returns {Point} */
  pointOf(grid, { clientX, clientY }) {
    const { left, top } = this.canvas.getBoundingClientRect();
    const place = { x: clientX - left, y: clientY - top };
    const { x, y } = this.matrix(grid).inverse().transformPoint(place);
    return [x, y];
  }

  /**
   * Bring one point of the slice to where another is.
   * @param {Grid} grid
   * @param {Point} from
   * @param {Point} to
   */
  pan({ rows, columns }, from, to) {
    this.centre = [
      clamp(this.centre[0] + (from[0] - to[0]) / columns.size, 0, 1),
      clamp(this.centre[1] + (from[1] - to[1]) / rows.size, 0, 1),
    ];
  }

  /**
   * The `point` stays where it is.
   * @param {Grid} grid
   * @param {number} factor
   * @param {Point} point
   */
  magnify({ rows, columns }, factor, point) {
    const before = this.zoom;
    this.zoom = clamp(before * factor, 1, 64);
    const fixed = [point[0] / columns.size, point[1] / rows.size];
    const [x, y] = fixed.map((own, n) => own + ((this.centre[n] - own) * before) / this.zoom);
    this.centre = this.zoom === 1 ? [0.5, 0.5] : [clamp(x, 0, 1), clamp(y, 0, 1)];
  }
}
