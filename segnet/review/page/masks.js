/** One slice of a case's masks, on which strokes show before the server has them. */

/** @import {Axis, MaskAnswer, Paint} from "./types.js" */
import { axesIn } from "./grid.js";
import { codeOf, NOT_DRAWN, painter } from "./palette.js";

let versions = 0;

export class MaskSlice {
  /**
   * @param {MaskAnswer} answer
   * @param {Axis} axis
   * @param {number} index
   * @param {number} width
   * @param {number} height
   */
  constructor(answer, axis, index, width, height) {
    const own = answer.palette.map((values, code) => (code ? codeOf(values) : NOT_DRAWN));
    this.axis = axis;
    this.index = index;
    this.width = width;
    this.height = height;
    this.revision = answer.revision;
    this.prediction = answer.prediction;
    this.drawn = expanded(answer.drawn, width * height, own);
    this.predicted = expanded(answer.predicted, width * height, own);
    this.doubt = expanded(answer.doubt, width * height);
    /** It differs whenever the content does. */
    this.version = ++versions;
  }

  /** @param {number} place */
  shownAt(place) {
    return this.drawn[place] || this.predicted[place];
  }

  /**
   * The stroke may be of any plane.
   * @param {Paint} paint
   */
  paint({ axis, runs, value, mode }) {
    const change = painter(value, mode);
    const [down, across] = axesIn(axis);
    const strides = [0, 0, 0];
    const [ownDown, ownAcross] = axesIn(this.axis);
    [strides[ownDown], strides[ownAcross]] = [this.width, 1];
    for (let run = 0; run < runs.length; run += 4) {
      let [slice, row, first, end] = [runs[run], runs[run + 1], runs[run + 2], runs[run + 3]];
      if (this.axis === across) {
        [first, end] = [Math.max(first, this.index), Math.min(end, this.index + 1)];
      } else if ((this.axis === axis ? slice : row) !== this.index) {
        continue;
      }
      for (let column = first; column < end; column++) {
        const place = slice * strides[axis] + row * strides[down] + column * strides[across];
        this.drawn[place] = change(this.shownAt(place));
      }
      if (first < end) this.version = ++versions;
    }
  }
}

/** @param {number[]} runs @param {number} size @param {number[]} [table] */
function expanded(runs, size, table) {
  const array = new Uint16Array(size);
  for (let run = 0, place = 0; run < runs.length; place += runs[run + 1], run += 2) {
    if (runs[run]) array.fill(table ? table[runs[run]] : runs[run], place, place + runs[run + 1]);
  }
  return array;
}
