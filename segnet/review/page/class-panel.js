/** Choosing, hiding, naming and colouring the classes. */

/** @import {ShownClass} from "./types.js" */
import { byId, changeWatcher, iconButton, make } from "./dom.js";
import { BACKGROUND_COLOUR } from "./layers.js";
import { refresh } from "./polling.js";
import { post } from "./server.js";
import { changed, classes, mayOverlap, onChange, say, settings, state } from "./state.js";
import { sentence } from "./words.js";

const hasChanged = changeWatcher();
const overlap = byId("overlap", HTMLInputElement);

export function startClassPanel() {
  const input = byId("new-name", HTMLInputElement);
  byId("new-class").onsubmit = async (event) => {
    event.preventDefault();
    const name = input.value;
    input.value = "";
    try {
      await post("add-class", { name });
      await refresh();
    } catch (error) {
      input.value ||= name;
      say(sentence(error));
    }
  };
  overlap.onchange = () => {
    settings.mayOverlap = overlap.checked;
    changed();
  };
  onChange(draw);
}

function draw() {
  const canChange = state.overview?.can_change_classes ?? false;
  const notDrawn = state.open?.status.not_drawn ?? [];
  overlap.checked = mayOverlap();
  if (!hasChanged(classes(), canChange, state.value, [...state.hiddenClasses], notDrawn)) return;
  const rows = classes().map((own, number) => {
    const row = choice(own.name, own.colour, own.value, number + 1, notDrawn.includes(own.value));
    if (canChange) row.append(iconButton("pen", `Change ${own.name}`, () => edit(own)));
    row.append(eye(own));
    return row;
  });
  const background = choice("Background", BACKGROUND_COLOUR, null, 0, false);
  background.style.paddingRight = canChange ? "52px" : "26px";
  byId("classes").replaceChildren(...rows, ...(rows.length ? [background] : []));
  byId("new-class").hidden = !canChange;
  byId("new-class").classList.toggle("first", !rows.length);
  byId("overlap-row").hidden = rows.length < 2;
}

/**
 * @param {string} name
 * @param {string} colour
 * @param {number | null} value
 * @param {number} key
 * @param {boolean} isNotDrawn
 */
function choice(name, colour, value, key, isNotDrawn) {
  const swatch = make("span", { className: "swatch" });
  swatch.style.background = colour;
  const onclick = () => {
    state.value = value;
    if (settings.tool !== "outline") settings.tool = "brush";
    changed();
  };
  const button = make(
    "button",
    { className: "choose", title: name, ariaPressed: String(value === state.value), onclick },
    swatch,
    make("span", { className: "name" }, name),
    isNotDrawn ? make("small", {}, "not drawn") : "",
    key < 10 ? make("kbd", {}, String(key)) : "",
  );
  return make("div", { className: "class" }, button);
}

/** @param {ShownClass} own */
function eye({ name, value }) {
  const button = iconButton("eye", `Hide ${name}`, () => {
    if (!state.hiddenClasses.delete(value)) state.hiddenClasses.add(value);
    changed();
  });
  button.ariaPressed = String(state.hiddenClasses.has(value));
  return button;
}

/** @param {ShownClass} own */
function edit(own) {
  const [dialog, problem] = [byId("edit-class", HTMLDialogElement), byId("class-error")];
  const name = byId("class-name", HTMLInputElement);
  const colour = byId("class-colour", HTMLInputElement);
  [name.value, colour.value, problem.hidden] = [own.name, own.colour, true];
  const ask = async (/** @type {string} */ call) => {
    try {
      await post(call, { value: own.value, name: name.value, colour: colour.value });
      dialog.close();
      await refresh();
    } catch (error) {
      const textContent = error instanceof Error ? error.message : String(error);
      Object.assign(problem, { textContent, hidden: false });
    }
  };
  byId("class-form").onsubmit = (event) => {
    event.preventDefault();
    void ask("change-class");
  };
  byId("remove-class").onclick = () => ask("remove-class");
  byId("keep-class").onclick = () => dialog.close();
  dialog.showModal();
  name.select();
}
