/** Opening a case, and taking its newest prediction. */

/** @import {OpenedCase} from "./types.js" */
import { gridOf, pointIn } from "./grid.js";
import { nextToReview } from "./order.js";
import { post } from "./server.js";
import { forgetSlices } from "./slices.js";
import { changed, say, state, takeStatus } from "./state.js";
import { keep } from "./storage.js";
import { endGesture, planes } from "./viewer.js";
import { sentence } from "./words.js";

let attempts = 0;

/** @param {string} name @returns {Promise<OpenedCase>} */
async function ask(name) {
  return (await post("open", { case: name, upcoming: nextToReview(name) ?? null })).json();
}

/** @param {string | undefined} name */
export async function openCase(name) {
  if (name === undefined) return;
  endGesture();
  const attempt = ++attempts;
  Object.assign(state, { name, open: null, failure: "", isTouched: false });
  if (state.overview) state.overview.newest_prediction = null;
  keep("case", name);
  try {
    const { scan, status, middle } = await ask(name);
    if (attempt !== attempts) return;
    forgetSlices();
    for (const plane of planes) {
      plane.shown = null;
      plane.camera.lookAt(gridOf(scan, plane.axis), pointIn(plane.axis, middle));
    }
    Object.assign(state, { open: { scan, status }, voxel: middle, axis: scan.main_axis });
  } catch (error) {
    if (attempt === attempts) state.failure = error instanceof Error ? error.message : `${error}`;
  }
  changed();
}

export async function takeNewestPrediction() {
  try {
    takeStatus((await ask(state.name)).status);
  } catch (error) {
    say(sentence(error));
  }
}

export function hasNewerPrediction() {
  const newest = state.overview?.newest_prediction;
  return Boolean(state.open && newest && newest !== state.open.status.prediction);
}
