/** The list of cases. Only the rows in sight are elements, so that thousands cost nothing. */

/** @import {CaseRow} from "./types.js" */
import { byId, changeWatcher, make, setText } from "./dom.js";
import { openCase } from "./opening.js";
import { listedCases } from "./order.js";
import { changed, onChange, settings, state } from "./state.js";
import { STATES } from "./words.js";

const ROW_PIXELS = 46;
const DOUBTFUL = 0.7;

const list = byId("cases");
const [rowsChanged, caseChanged, tallyChanged] = [
  changeWatcher(),
  changeWatcher(),
  changeWatcher(),
];

export function startCaseList() {
  const [search, order] = [byId("search"), byId("order", HTMLSelectElement)];
  order.value = settings.order;
  order.onchange = search.oninput = () => {
    settings.order = order.value;
    list.scrollTop = 0;
    changed();
  };
  search.onkeydown = (event) => {
    if (event.key !== "Enter") return;
    event.stopPropagation();
    search.blur();
    void openCase(listedCases()[0]?.name);
  };
  list.onscroll = changed;
  // On the list, since a row may be made anew between the press and the release.
  list.onpointerdown = ({ target, button }) => {
    if (button === 0 && target instanceof Element) target.closest("button")?.click();
  };
  onChange(draw);
}

function draw() {
  const rows = listedCases();
  byId("case-rows").style.height = `${rows.length * ROW_PIXELS}px`;
  byId("no-cases").hidden = rows.length > 0;
  if (caseChanged(state.name)) bringIntoSight(rows.findIndex((row) => row.name === state.name));
  const first = Math.max(Math.floor(list.scrollTop / ROW_PIXELS) - 4, 0);
  const inSight = rows.slice(first, first + Math.ceil(list.clientHeight / ROW_PIXELS) + 8);
  if (rowsChanged(first, inSight, state.name)) {
    byId("case-rows").replaceChildren(...inSight.map((row, n) => rowElement(row, first + n)));
  }
  if (tallyChanged(state.rowsVersion)) {
    const value = [...state.rows.values()].filter((row) => row.state === "accepted").length;
    const [done, all] = [value, state.rows.size].map((count) => count.toLocaleString("en"));
    Object.assign(byId("accepted-share"), { max: state.rows.size, value });
    setText(byId("tally"), `${done} of ${all} accepted`);
  }
}

/** @param {number} place */
function bringIntoSight(place) {
  const top = place * ROW_PIXELS;
  if (place >= 0) {
    list.scrollTop = Math.min(Math.max(list.scrollTop, top + ROW_PIXELS - list.clientHeight), top);
  }
}

/** @param {CaseRow} row @param {number} place */
function rowElement({ name, state: kind, confidence, note }, place) {
  const mark = make("span", { className: "state" }, STATES[kind]);
  mark.dataset.state = kind;
  const isOpen = kind !== "accepted";
  const figure = isOpen && confidence !== null ? `Dice ≈ ${confidence.toFixed(2)}` : "";
  const isLow = isOpen && (note || (confidence ?? 1) < DOUBTFUL);
  const estimate = make(
    "span",
    { className: isLow ? "confidence low" : "confidence" },
    isOpen && note ? `! ${figure}` : figure,
  );
  estimate.title = note || "The model's own estimate of its Dice";
  const onclick = () => name === state.name || openCase(name);
  const properties = { className: "case", title: name, ariaCurrent: `${name === state.name}` };
  const title = make("span", { className: "name" }, name);
  const button = make("button", { ...properties, onclick }, title, mark, estimate);
  button.style.top = `${place * ROW_PIXELS}px`;
  return button;
}
