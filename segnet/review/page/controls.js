/** Keys and buttons for the table of commands, and the help that lists them. */

/** @import {Command} from "./commands.js" */
import { COMMANDS, GROUPS } from "./commands.js";
import { byId, make } from "./dom.js";
import { changed, classes, onChange, state } from "./state.js";
import { isDragging } from "./viewer.js";

/** @type {[string, string[]][]} */
const POINTER = [
  ["Slices; in a picture, zoom", ["Wheel"]],
  ["Zoom", ["Ctrl+Wheel"]],
  ["Pan", ["Space+Drag", "Middle"]],
  ["Contrast", ["Right drag"]],
  ["Move the crosshair", ["Shift+Drag"]],
  ["Erase with brush or outline", ["Alt+Drag"]],
  ["Choose a class", ["1 to 9"]],
  ["Choose the background", ["0"]],
];
const TYPED_INTO = "input:not([type=range], [type=checkbox]), select";

export function startControls() {
  const buttons = [...document.querySelectorAll("button")].flatMap((button) => {
    const command = COMMANDS[button.dataset.command ?? ""];
    return command ? [{ button, command }] : [];
  });
  for (const { button, command } of buttons) {
    button.title = command.keys.length ? `${command.text} (${command.keys[0]})` : command.text;
    button.onclick = () => run(command);
  }
  onChange(() => {
    for (const { button, command } of buttons) {
      button.disabled = command.isPossible?.() === false;
      button.ariaPressed = command.isOn ? String(command.isOn()) : null;
    }
  });
  addEventListener("keydown", onKey);
  // What the mouse has used must not keep the focus, or Enter and the arrows would go to it.
  addEventListener("click", (event) => {
    if (event.detail) letGo("button, summary, [type=range], [type=checkbox]");
  });
  addEventListener("change", () => letGo("select"));
  byId("keys").append(...helpSections());
}

/** @param {string} selector */
function letGo(selector) {
  const focused = document.activeElement;
  if (focused instanceof HTMLElement && focused.matches(selector)) focused.blur();
}

/** @param {Command} command */
function run(command) {
  if (command.isPossible?.() !== false) command.run();
  changed();
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const target = event.target instanceof Element ? event.target : document.body;
  if (event.key === "Escape") letGo(TYPED_INTO);
  if (document.querySelector("dialog[open]") || target.matches(TYPED_INTO) || isDragging()) return;
  const isControls = target !== document.body && /^(Enter| |Arrow.*)$/.test(event.key);
  if (isControls) return;
  const name = nameOf(event);
  const command = Object.values(COMMANDS).find((own) => own.keys.includes(name));
  if (/^\d$/.test(name)) {
    state.value = name === "0" ? null : (classes()[Number(name) - 1]?.value ?? state.value);
    changed();
  } else if (command && (command.repeats || !event.repeat)) {
    run(command);
  }
  if (command || name === " ") event.preventDefault();
}

/**
 * Signs need Shift or AltGr on some keyboards and not on others.
 * @param {KeyboardEvent} event
 */
function nameOf({ key, ctrlKey, metaKey, shiftKey, altKey }) {
  const isLetter = /^[a-z]$/i.test(key);
  const control = metaKey || (ctrlKey && !altKey) ? "Ctrl+" : "";
  if (!isLetter) return control + key;
  return `${control}${altKey ? "Alt+" : ""}${shiftKey ? "Shift+" : ""}${key.toUpperCase()}`;
}

function helpSections() {
  /** @type {[string, [string, string[]][]][]} */
  const groups = Object.entries(GROUPS).map(([heading, commands]) => [
    heading,
    Object.values(commands).flatMap(({ text, keys }) => (keys.length ? [[text, keys]] : [])),
  ]);
  groups.splice(1, 0, ["Pointer and classes", POINTER]);
  return groups.map(([heading, rows]) => {
    const lines = rows.map(([text, keys]) => {
      const shown = keys.map((key) => key.replace("ArrowUp", "↑").replace("ArrowDown", "↓"));
      return make("p", {}, make("span", {}, text), ...shown.map((key) => make("kbd", {}, key)));
    });
    return make("section", {}, make("h3", {}, heading), ...lines);
  });
}
