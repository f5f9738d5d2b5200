/** The bar beside a plane: where its slice lies, and how far each slice is drawn. */

/** @import {Axis} from "./types.js" */
import { changeWatcher, clearedContext, make } from "./dom.js";
import { clamp } from "./grid.js";
import { changed, state } from "./state.js";

/** By the stages of `CaseStatus.slices`: empty, predicted, partly drawn, whole and empty, whole. */
const COLOURS = ["#0000", "#35618a", "#e6b25a", "#27503d", "#58c08f"];
export const FIRST_WHOLE_STAGE = 3;

export class Strip {
  canvas = make("canvas", { className: "strip" });
  #hasChanged = changeWatcher();

  /** @param {Axis} axis */
  constructor(axis) {
    this.axis = axis;
    this.canvas.title = "Slices. Blue: predicted. Amber: partly drawn. Green: drawn whole.";
    this.canvas.onpointerdown = (event) => {
      this.canvas.setPointerCapture(event.pointerId);
      this.#goTo(event);
    };
    this.canvas.onpointermove = (event) => event.buttons && this.#goTo(event);
  }

  draw() {
    const stages = state.open?.status.slices[this.axis] ?? [];
    if (!this.#hasChanged(stages, state.voxel[this.axis], this.canvas.clientHeight)) return;
    const context = clearedContext(this.canvas);
    const height = this.canvas.clientHeight / stages.length;
    stages.forEach((stage, index) => {
      context.fillStyle = COLOURS[stage];
      context.fillRect(5, index * height, 4, height > 6 ? height - 1 : height + 0.5);
    });
    context.fillStyle = "#dde3ea";
    context.fillRect(1, (state.voxel[this.axis] + 0.5) * height - 1.5, 12, 3);
  }

  /** @param {PointerEvent} event */
  #goTo({ offsetY }) {
    const size = state.open?.scan.axes[this.axis].size ?? 1;
    const index = Math.floor((offsetY / this.canvas.clientHeight) * size);
    state.voxel[this.axis] = clamp(index, 0, size - 1);
    changed();
  }
}
