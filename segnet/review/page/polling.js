/** Asking the server what is new: from training, from the model, or from another tab. */

/** @import {Overview} from "./types.js" */
import { hasNewerPrediction, takeNewestPrediction } from "./opening.js";
import { get } from "./server.js";
import { changed, state, takeStatus } from "./state.js";
import { isDragging } from "./viewer.js";

const POLL_MS = 1000;
let takenPrediction = "";

export async function refresh() {
  const name = state.name;
  try {
    const query = { since: state.overview?.stamp ?? 0, case: name };
    /** @type {Overview} */
    const overview = await (await get("overview", query)).json();
    if (overview.stamp > (state.overview?.stamp ?? 0)) take(overview, name);
    state.disconnection = "";
    if (name === state.name) await catchUp(overview);
  } catch (error) {
    state.disconnection = error instanceof Error ? error.message : String(error);
  }
  changed();
}

export async function keepPolling() {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    await refresh();
  }
}

/** @param {Overview} overview @param {string} name Of the case that it tells of. */
function take(overview, name) {
  const before = state.overview?.classes ?? [];
  state.overview = name === state.name ? overview : { ...overview, newest_prediction: null };
  for (const row of overview.cases) state.rows.set(row.name, row);
  if (overview.cases.length) state.rowsVersion++;
  const isGone = state.value !== null && !overview.classes.some((own) => own.value === state.value);
  if (isGone || !before.length) state.value = overview.classes[0]?.value ?? null;
}

/** @param {Overview} overview */
async function catchUp({ revision, newest_prediction }) {
  const status = state.open?.status;
  if (!status) return;
  if (revision !== null && revision > status.revision) {
    takeStatus(await (await get("status", { case: status.name })).json());
  }
  // Under a person's hands it must not change unasked: they would accept what they have not seen.
  const mayChange = !isDragging() && (!state.isTouched || !status.prediction);
  const newest = `${status.name} ${newest_prediction}`;
  if (hasNewerPrediction() && mayChange && takenPrediction !== newest) {
    takenPrediction = newest;
    await takeNewestPrediction();
  }
}
