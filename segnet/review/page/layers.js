/** A slice as pictures of one pixel a voxel, and as outlines. Each is made anew only if it must. */

/** @import {MaskSlice} from "./masks.js" */
/** @import {ImageSlice} from "./slices.js" */
import { currentWindow } from "./contrast.js";
import { changeWatcher, contextOf } from "./dom.js";
import { BACKGROUND, entries, valuesOf } from "./palette.js";
import { classes, settings, state } from "./state.js";

export const BACKGROUND_COLOUR = "#7f93b2";
const DOUBT_COLOUR = "#ffe23d";
const MOST_DOUBT = 7;
const PREDICTED_OPACITY = 0.55;

/** @typedef {{colour: string, drawn: Path2D, predicted: Path2D}} Outline */

export class Layers {
  scan = new OffscreenCanvas(1, 1);
  fills = new OffscreenCanvas(1, 1);
  /** @type {Outline[]} */
  outlines = [];
  /** @type {ImageSlice | null} */
  #image = null;
  /** It differs whenever the pictures do. */
  version = 0;
  #windowChanged = changeWatcher();
  #masksChanged = changeWatcher();

  /** @param {ImageSlice} image @param {MaskSlice} mask */
  update(image, mask) {
    if (this.#windowChanged(currentWindow()) || image !== this.#image) {
      this.#image = image;
      this.version++;
      show(this.scan, mask, (pixels) => windowed(image, pixels));
    }
    const shown = classes().filter((own) => !state.hiddenClasses.has(own.value));
    const { isFilled, opacity, showsDoubt } = settings;
    if (this.#masksChanged(mask.version, shown, isFilled, opacity, showsDoubt)) {
      const colours = new Map(shown.map((own) => [own.value, own.colour]));
      show(this.fills, mask, (pixels) => filled(mask, colours, pixels));
      this.outlines = outlined(mask, colours);
      this.version++;
    }
  }
}

/**
 * @param {OffscreenCanvas} canvas
 * @param {MaskSlice} size
 * @param {(pixels: Uint32Array) => void} paint
 */
function show(canvas, { width, height }, paint) {
  const picture = new ImageData(width, height);
  paint(new Uint32Array(picture.data.buffer));
  if (canvas.width !== width || canvas.height !== height) Object.assign(canvas, { width, height });
  contextOf(canvas).putImageData(picture, 0, 0);
}

/** @param {ImageSlice} image @param {Uint32Array} pixels */
function windowed({ low, step, steps }, pixels) {
  const [width, level] = currentWindow();
  const greys = new Uint8ClampedArray(2 ** 16);
  for (let own = 0; own < greys.length; own++) {
    greys[own] = 255 * ((low + own * step - level) / width + 0.5);
  }
  const apart = steps.length > pixels.length ? pixels.length : 0; // Red, green and blue.
  for (let place = 0; place < pixels.length; place++) {
    const colour = (greys[steps[place + 2 * apart]] << 16) | (greys[steps[place + apart]] << 8);
    pixels[place] = 0xff000000 | colour | greys[steps[place]];
  }
}

/**
 * The mean of some colours, as a pixel.
 * @param {string[]} colours
 * @param {number} opacity
 */
function pixelOf(colours, opacity) {
  const part = (/** @type {number} */ start) =>
    colours.reduce((sum, own) => sum + Number.parseInt(own.slice(start, start + 2), 16), 0) /
    colours.length;
  return colours.length ? ((255 * opacity) << 24) | (part(5) << 16) | (part(3) << 8) | part(1) : 0;
}

/** @param {MaskSlice} mask @param {Map<number, string>} colours @param {Uint32Array} pixels */
function filled({ drawn, predicted, doubt }, colours, pixels) {
  const opacity = settings.isFilled ? settings.opacity : 0;
  const own = entries.map((values) => values.flatMap((value) => colours.get(value) ?? []));
  const strong = Uint32Array.from(own, (some) => pixelOf(some, opacity));
  const weak = Uint32Array.from(own, (some) => pixelOf(some, opacity * PREDICTED_OPACITY));
  // Strokes of background must show. In a slice that is drawn whole, they would only be a veil.
  if (drawn.includes(0)) strong[BACKGROUND] = pixelOf([BACKGROUND_COLOUR], 0.2 + 0.6 * opacity);
  const doubts = Uint32Array.from({ length: MOST_DOUBT + 1 }, (_, level) =>
    settings.showsDoubt && level > 2
      ? pixelOf([DOUBT_COLOUR], 0.55 * (level / MOST_DOUBT) ** 2)
      : 0,
  );
  for (let place = 0; place < pixels.length; place++) {
    const code = drawn[place];
    pixels[place] = code ? strong[code] : doubts[doubt[place]] || weak[predicted[place]];
  }
}

/**
 * An edge counts as drawn if a person has settled either side.
 * @param {MaskSlice} mask
 * @param {Map<number, string>} colours
 */
function outlined({ drawn, predicted, width, height }, colours) {
  /** @type {Map<number, Outline>} */
  const outlines = new Map();
  for (const [value, colour] of colours) {
    outlines.set(value, { colour, drawn: new Path2D(), predicted: new Path2D() });
  }
  /**
   * The two places are -1 beyond the slice.
   * @type {(one: number, other: number, x: number, y: number, dx: number) => void}
   */
  const edge = (one, other, x, y, dx) => {
    const sides = [one, other].map((at) => (at < 0 ? [] : valuesOf(drawn[at] || predicted[at])));
    const isDrawn = (one >= 0 && drawn[one]) || (other >= 0 && drawn[other]);
    for (const value of sides.flat()) {
      if (sides[0].includes(value) && sides[1].includes(value)) continue;
      const path = outlines.get(value)?.[isDrawn ? "drawn" : "predicted"];
      path?.moveTo(x, y);
      path?.lineTo(x + dx, y + 1 - dx);
    }
  };
  const above = new Uint16Array(width).fill(BACKGROUND);
  for (let y = 0, place = 0; y < height; y++) {
    let left = BACKGROUND;
    for (let x = 0; x < width; x++, place++) {
      const code = drawn[place] || predicted[place] || BACKGROUND;
      if (code !== left) edge(place, x ? place - 1 : -1, x, y, 0);
      if (code !== above[x]) edge(place, y ? place - width : -1, x, y, 1);
      if (code !== BACKGROUND && y === height - 1) edge(place, -1, x, height, 1);
      left = code;
      above[x] = code;
    }
    if (left !== BACKGROUND) edge(place - 1, -1, width, y, 0);
  }
  return [...outlines.values()];
}
