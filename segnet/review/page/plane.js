/** One of the three planes on the screen. */

/** @import {Grid} from "./grid.js" */
/** @import {MaskSlice} from "./masks.js" */
/** @import {ImageSlice} from "./slices.js" */
/** @import {Axis, Point} from "./types.js" */
import { diameter, inkColour } from "./brush.js";
import { Camera } from "./camera.js";
import { channel } from "./contrast.js";
import { changeWatcher, clearedContext, iconButton, make, setText } from "./dom.js";
import { gridOf, isFlat, isInside, pointIn } from "./grid.js";
import { Layers } from "./layers.js";
import { valuesOf } from "./palette.js";
import { sliceAt } from "./slices.js";
import { changed, classes, settings, state } from "./state.js";
import { FIRST_WHOLE_STAGE, Strip } from "./strip.js";
import { rounded } from "./words.js";

const OBLIQUE_DEGREES = 5;

export class Plane {
  canvas = make("canvas", { className: "picture", role: "img" });
  camera = new Camera(this.canvas);
  /**
   * It lags behind `state.voxel` while a slice is on its way. Edits go to this one.
   * @type {{image: ImageSlice, mask: MaskSlice} | null}
   */
  shown = null;
  /** @type {Point | null} */
  pointer = null;
  /**
   * The outline that is being drawn.
   * @type {Point[]}
   */
  corners = [];
  #layers = new Layers();
  #hasChanged = changeWatcher();
  #heading = make("span", { className: "heading" });
  #readout = make("span", { className: "readout" });
  #sliceState = make("span", { className: "slice-state" });
  #marks = ["top", "bottom", "left", "right"].map((side) =>
    make("span", { className: `mark ${side}` }),
  );

  /** @param {Axis} axis */
  constructor(axis) {
    this.axis = axis;
    this.strip = new Strip(axis);
    this.enlarge = iconButton("large", "Enlarge", () => {
      settings.isSingle = state.axis === axis && !settings.isSingle;
      state.axis = axis;
      changed();
    });
    const texts = [this.#heading, this.#readout, this.#sliceState, ...this.#marks];
    const parts = [this.canvas, this.strip.canvas, ...texts, this.enlarge];
    this.element = make("div", { className: "plane" }, ...parts);
    new ResizeObserver(changed).observe(this.element);
  }

  get grid() {
    return state.open && gridOf(state.open.scan, this.axis);
  }

  draw() {
    const { grid } = this;
    if (!grid || this.element.hidden) return;
    this.shown = sliceAt(this.axis, state.voxel[this.axis]) ?? this.shown;
    this.strip.draw();
    this.#label(grid);
    const matrix = this.camera.matrix(grid);
    if (this.shown) this.#layers.update(this.shown.image, this.shown.mask);
    // With no GPU, drawing is most of a frame's time.
    const sight = [this.shown && this.#layers.version, `${matrix}`, state.hidesMasks];
    const marks = [pointIn(this.axis, state.voxel), state.axis, settings.tool, devicePixelRatio];
    const tool = this.pointer && [this.pointer, this.corners.length, diameter(), inkColour()];
    if (!this.#hasChanged(sight, marks, tool)) return;
    const context = clearedContext(this.canvas);
    if (!this.shown) return;
    this.#drawPicture(context, this.#layers.scan, matrix, true);
    if (!state.hidesMasks) this.#drawMasks(context, matrix);
    this.#drawCrosshair(context, matrix, grid);
    this.#drawTool(context, matrix, grid);
  }

  /**
   * @param {CanvasRenderingContext2D} context
   * @param {OffscreenCanvas} picture
   * @param {DOMMatrix} matrix
   * @param {boolean} isSmooth
   */
  #drawPicture(context, picture, { a, d, e, f }, isSmooth) {
    context.imageSmoothingEnabled = isSmooth;
    context.drawImage(picture, e, f, a * picture.width, d * picture.height);
  }

  /** @param {CanvasRenderingContext2D} context @param {DOMMatrix} matrix */
  #drawMasks(context, matrix) {
    this.#drawPicture(context, this.#layers.fills, matrix, false);
    context.lineCap = "square";
    for (const { colour, drawn, predicted } of this.#layers.outlines) {
      strokePath(context, predicted, matrix, colour, 1);
      strokePath(context, drawn, matrix, colour, matrix.a > 2.5 ? 2 : 1);
    }
  }

  /**
   * Only ticks at the edges, unless it is being moved: lines would hide anatomy.
   * @param {CanvasRenderingContext2D} context
   * @param {DOMMatrix} matrix
   * @param {Grid} grid
   */
  #drawCrosshair(context, matrix, { depth }) {
    if (depth.size === 1) return;
    const { x, y } = matrix.transformPoint(new DOMPoint(...pointIn(this.axis, state.voxel)));
    const { clientWidth: width, clientHeight: height } = this.canvas;
    const isLong = settings.tool === "move" || state.axis !== this.axis;
    const [left, right, top, bottom] = isLong
      ? [x - 14, x + 14, y - 14, y + 14]
      : [6, width - 6, 6, height - 6];
    const lines = `M0 ${y}H${left}M${right} ${y}H${width}M${x} 0V${top}M${x} ${bottom}V${height}`;
    strokePath(context, new Path2D(lines), new DOMMatrix(), isLong ? "#5aa9e666" : "#5aa9e6", 1);
  }

  /** @param {CanvasRenderingContext2D} context @param {DOMMatrix} matrix @param {Grid} grid */
  #drawTool(context, matrix, { rows, columns }) {
    const path = new Path2D();
    for (const [x, y] of this.corners) path.lineTo(x, y);
    if (this.pointer && ["brush", "eraser"].includes(settings.tool)) {
      const radius = diameter() / 2;
      const [x, y] = this.pointer;
      path.ellipse(x, y, radius / columns.spacing, radius / rows.spacing, 0, 0, 2 * Math.PI);
    }
    strokePath(context, path, matrix, "#0008", 3);
    strokePath(context, path, matrix, inkColour(), 1.5);
  }

  /** @param {Grid} grid */
  #label(grid) {
    const { depth, rows, columns } = grid;
    const index = this.shown?.mask.index ?? state.voxel[this.axis];
    const number = depth.is_reversed ? depth.size - index : index + 1;
    const tilt = depth.tilt_degrees >= OBLIQUE_DEGREES ? ` · oblique ${depth.tilt_degrees}°` : "";
    const heading = depth.size > 1 ? `${depth.plane} ${number} / ${depth.size}` : "";
    const isLarge = state.axis === this.axis;
    setText(this.#heading, heading + (isLarge ? tilt : ""));
    this.canvas.ariaLabel = heading || "Picture";
    this.canvas.ariaBusy = String(this.shown?.mask.index !== state.voxel[this.axis]);
    const letters = [...(rows.ends ?? ["", ""]), ...(columns.ends ?? ["", ""])];
    for (const [side, mark] of this.#marks.entries()) setText(mark, letters[side]);
    const isWhole = (state.open?.status.slices[this.axis][index] ?? 0) >= FIRST_WHOLE_STAGE;
    setText(this.#sliceState, isWhole && isLarge && depth.size > 1 ? "✓ Slice drawn" : "");
    setText(this.#readout, this.#underPointer(grid));
    this.enlarge.hidden = !state.open || isFlat(state.open.scan);
    this.element.classList.toggle("flat", depth.size === 1);
  }

  /** @param {Grid} grid */
  #underPointer(grid) {
    if (!this.pointer || !this.shown || !isInside(grid, this.pointer)) return "";
    const { image, mask } = this.shown;
    const place = Math.floor(this.pointer[1]) * mask.width + Math.floor(this.pointer[0]);
    const unit = channel().kind === "ct" ? " HU" : "";
    const value = `${rounded(image.low + image.steps[place] * image.step)}${unit}`;
    const held = valuesOf(mask.shownAt(place));
    const names = classes().flatMap((own) => (held.includes(own.value) ? [own.name] : []));
    const source = names.length && !mask.drawn[place] ? " (predicted)" : "";
    return `${channel().kind === "colour" ? "" : value}   ${names.join(", ")}${source}`.trim();
  }
}

/**
 * Lines keep their width at any zoom.
 * @param {CanvasRenderingContext2D} context
 * @param {Path2D} path
 * @param {DOMMatrix} matrix
 * @param {string} colour
 * @param {number} width
 */
function strokePath(context, path, matrix, colour, width) {
  const placed = new Path2D();
  placed.addPath(path, matrix);
  context.strokeStyle = colour;
  context.lineWidth = width;
  context.stroke(placed);
}
