/** Starting, watching and stopping a training. */

/** @import {Overview, TrainingStatus} from "./types.js" */
import { byId, changeWatcher, make, setText } from "./dom.js";
import { outbox } from "./outbox.js";
import { refresh } from "./polling.js";
import { post } from "./server.js";
import { changed, onChange, settings, state } from "./state.js";
import { clock, plural, sentence } from "./words.js";

const minutes = byId("minutes", HTMLInputElement);
const afresh = byId("afresh", HTMLInputElement);
const warningsChanged = changeWatcher();
let refusal = "";
let isAsking = false;

export function isTraining() {
  return ["preparing", "training"].includes(state.overview?.training.stage ?? "");
}

export function startModelPanel() {
  minutes.valueAsNumber = settings.minutes;
  byId("train-form").onsubmit = (event) => {
    event.preventDefault();
    minutes.blur();
    settings.minutes = minutes.valueAsNumber;
    void ask("train", { seconds: 60 * settings.minutes, afresh: afresh.checked });
    afresh.checked = false;
  };
  byId("stop").onclick = () => ask("stop", {});
  onChange(draw);
}

/** @param {string} call @param {object} body */
async function ask(call, body) {
  [refusal, isAsking] = ["", true];
  changed();
  try {
    // The last strokes are to be learnt from too.
    while (call === "train" && outbox.waiting.length) {
      await new Promise((done) => outbox.events.addEventListener("answered", done, { once: true }));
    }
    await post(call, body);
  } catch (error) {
    refusal = sentence(error);
  }
  await refresh();
  isAsking = false;
}

function draw() {
  if (!state.overview) return;
  const { model, training, prediction_problem } = state.overview;
  const scans = model?.scans ? ` on ${plural(model.scans, "scan")}` : "";
  const about = model ? `Last trained${scans}, in ${plural(model.steps, "step")}.` : "None yet.";
  setText(byId("model"), about);
  byId("train-form").hidden = isTraining();
  byId("train", HTMLButtonElement).disabled = isAsking || isTraining();
  setText(byId("train"), model ? "Train again" : "Train");
  byId("afresh-row").hidden = !model;
  byId("running").hidden = !isTraining();
  drawProgress(training);
  setText(byId("outcome"), outcome(state.overview));
  const failure = training.error && `Training failed: ${training.error}`;
  const problem = refusal || failure || (prediction_problem && sentence(prediction_problem));
  setText(byId("training-error"), problem || "");
  byId("training-error").hidden = !problem;
  if (warningsChanged(training.warnings)) {
    byId("warnings").hidden = !training.warnings.length;
    setText(byId("warning-count"), plural(training.warnings.length, "warning"));
    byId("warning-list").replaceChildren(...training.warnings.map((own) => make("li", {}, own)));
  }
}

/** @param {TrainingStatus} training */
function drawProgress({ stage, seconds, budget_seconds, losses }) {
  const left = budget_seconds - seconds;
  const doing = stage === "preparing" ? "Reading the cases" : left > 0 ? "Training" : "Finishing";
  setText(byId("stage"), left > 0 ? `${doing} · ${clock(left)}` : doing);
  const share = Math.min(seconds / (budget_seconds || 1), 1);
  byId("progress", HTMLProgressElement).value = share;
  const [low, high] = [Math.min(...losses), Math.max(...losses)];
  const points = losses.map((loss, number) => {
    const x = (100 * share * number) / Math.max(losses.length - 1, 1);
    return `${x},${29 - (28 * (loss - low)) / (high - low || 1)}`;
  });
  byId("losses", SVGPolylineElement).setAttribute("points", points.join(" "));
}

/** @param {Overview} overview */
function outcome({ training, left_to_predict }) {
  const { stage, step, losses, dice } = training;
  const score = dice === null ? "" : `Validation Dice ${dice.toFixed(2)}. `;
  if (isTraining()) {
    return step
      ? `Step ${step.toLocaleString("en")}, loss ${losses.at(-1)?.toFixed(2)}. ${score}`
      : "";
  }
  const ending = { stopped: "Stopped. Nothing was replaced. ", finished: `Finished. ${score}` };
  const predicting = left_to_predict ? `Predicting: ${plural(left_to_predict, "case")} to go.` : "";
  return (stage === "stopped" || stage === "finished" ? ending[stage] : "") + predicting;
}
