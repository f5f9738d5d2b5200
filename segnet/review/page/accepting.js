/** Accepting what the large plane shows, or the whole case. */

/** @import {Axis} from "./types.js" */
import { byId, setText } from "./dom.js";
import { openCase } from "./opening.js";
import { nextToReview } from "./order.js";
import { send } from "./outbox.js";
import { classes, say, state } from "./state.js";
import { planes, scroll } from "./viewer.js";

/**
 * Null while it is still on its way.
 * @returns {[Axis, number] | null}
 */
export function shownSlice() {
  const index = planes[state.axis].shown?.mask.index;
  return state.open && index === state.voxel[state.axis] ? [state.axis, index] : null;
}

/** A prediction that the server has, and the screen not yet, must not be accepted. */
function seenPrediction() {
  return planes[state.axis].shown?.mask.prediction ?? null;
}

/** @param {number} onwards Slices to go on by. */
export function acceptSlice(onwards) {
  const slice = shownSlice();
  if (!slice) return;
  send({ kind: "accept", slice, prediction: seenPrediction() });
  scroll(state.axis, onwards);
}

export async function acceptCase() {
  const [name, prediction] = [state.name, seenPrediction()];
  if (!shownSlice() || !(await isMeant()) || name !== state.name) return;
  const next = nextToReview(name);
  send({ kind: "accept", slice: null, prediction });
  const row = state.rows.get(name);
  if (row) state.rows.set(name, { ...row, state: "accepted" });
  state.rowsVersion++;
  if (next === undefined) say("That was the last case in this list.");
  await openCase(next);
}

/**
 * Two things are easily overlooked: with no prediction, all that is not drawn becomes background;
 * and a class that is not drawn becomes absent, since labels hide its prediction.
 */
async function isMeant() {
  if (!state.open) return false;
  const { prediction, is_complete, not_drawn } = state.open.status;
  const lacking = classes().flatMap((own) => (not_drawn.includes(own.value) ? [own.name] : []));
  const isAllShown = Boolean(prediction) || is_complete;
  if (isAllShown && !lacking.length) return true;
  byId("confirm-background").hidden = isAllShown;
  const absent = `Not drawn in this case: ${lacking.join(", ")}. Accepting makes that absent wherever the case has labels.`;
  setText(byId("confirm-absent"), lacking.length ? absent : "");
  const dialog = byId("confirm", HTMLDialogElement);
  dialog.returnValue = "";
  dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
  return dialog.returnValue === "yes";
}
