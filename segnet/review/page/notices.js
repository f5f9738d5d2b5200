/** What the page says round the planes: the case, what to do next, and whether all is saved. */

import { byId, setText } from "./dom.js";
import { isFlat } from "./grid.js";
import { isTraining } from "./model-panel.js";
import { hasNewerPrediction, openCase } from "./opening.js";
import { outbox } from "./outbox.js";
import { classes, onChange, state } from "./state.js";
import { planes } from "./viewer.js";
import { plural, STATES } from "./words.js";

export function startNotices() {
  byId("again").onclick = () => (state.overview ? openCase(state.name) : location.reload());
  addEventListener("beforeunload", (event) => {
    if (outbox.problem || outbox.waiting.some((own) => !own.isKept)) event.preventDefault();
  });
  onChange(() => {
    drawCase();
    drawCurtain();
    drawSaving();
    setText(byId("guide"), guide());
    setText(byId("toast"), state.toast);
    byId("toast").hidden = !state.toast;
  });
}

function drawCase() {
  const row = state.rows.get(state.name);
  if (!row) return;
  const origin = state.open?.status.from_prediction ? ", from a prediction" : "";
  setText(byId("project"), state.overview?.project ?? "");
  setText(byId("case-name"), row.name);
  setText(byId("case-state"), STATES[row.state] + origin);
  byId("case-state").dataset.state = row.state;
  const note = state.open?.status.is_complete ? "" : row.note;
  setText(byId("case-note"), note);
  byId("case-note").title = note;
  byId("newer").hidden = !hasNewerPrediction() || !state.isTouched;
}

function drawCurtain() {
  const failure = state.overview ? state.failure : state.disconnection;
  const curtain = byId("curtain");
  curtain.hidden = Boolean(state.open && planes[state.axis].shown);
  curtain.classList.toggle("waiting", !failure);
  const subject = state.name || "The page";
  setText(byId("curtain-title"), failure ? `${subject} cannot be opened` : `Opening ${state.name}`);
  setText(byId("curtain-text"), failure);
  byId("again").hidden = !failure;
}

function drawSaving() {
  const { waiting } = outbox;
  const problem = (waiting.length && outbox.problem) || state.disconnection;
  const lagging = state.overview?.saving_problem;
  let alarm = lagging ? `Your edits are safe, but a mask's file cannot be written. ${lagging}` : "";
  if (problem) {
    const edits = `${plural(waiting.length, "edit")} not saved yet`;
    const fate = waiting.every((own) => own.isKept)
      ? `${edits}, kept in this browser until segnet answers on this port.`
      : `${edits}: do not close this tab.`;
    alarm = `Cannot save: ${problem.replace(/(?<![.?])$/, ".")} ${waiting.length ? fate : "All edits so far are saved."}`;
  }
  setText(byId("alarm"), alarm);
  byId("alarm").hidden = !alarm;
  const kind = problem ? "failed" : waiting.length ? "saving" : "saved";
  setText(byId("saving"), { failed: "Cannot save", saving: "Saving…", saved: "Saved" }[kind]);
  byId("saving").dataset.state = kind;
}

function guide() {
  const [open, kind] = [state.open, state.rows.get(state.name)?.state];
  if (!open) return "";
  if (!classes().length) return "Start by naming the structures to segment, under Classes.";
  if (kind === "accepted") return "Accepted. You can still change it.";
  if (open.status.is_complete) return "Mend what is wrong, and accept the case.";
  if (open.status.prediction) {
    return "Pale masks are the model's. Correct them and accept; only then are they labels.";
  }
  if (state.overview?.is_predicting)
    return "The model's mask is on its way. You can draw meanwhile.";
  if (isTraining()) return "Go on drawing while the model trains.";
  if (kind === "partial") return "Do the same in a few more scans, and then press Train.";
  return isFlat(open.scan)
    ? "Paint some strokes in each class, and some in the background."
    : "Draw a few slices whole and accept each. Or paint strokes in each class and the background.";
}
