/** Everything that a key or a button does. The help and the tooltips are made from this table. */

import { acceptCase, acceptSlice, shownSlice } from "./accepting.js";
import { ink, MOST_BRUSH_STEP } from "./brush.js";
import { channelNumber, currentPreset, presetNames, usePreset } from "./contrast.js";
import { byId } from "./dom.js";
import { AXES, clamp, isFlat } from "./grid.js";
import { openCase, takeNewestPrediction } from "./opening.js";
import { neighbour } from "./order.js";
import { outbox, send } from "./outbox.js";
import { classes, settings, state } from "./state.js";
import { showVersions } from "./versions.js";
import { planes, scroll, zoom } from "./viewer.js";

/**
 * @typedef {object} Command
 * @property {string} text
 * @property {string[]} keys
 * @property {() => unknown} run
 * @property {() => boolean} [isOn]
 * @property {() => boolean} [isPossible]
 * @property {boolean} [repeats] While its key is held.
 */

const isOpen = () => state.open !== null;
const canEdit = () => isOpen() && classes().length > 0;
const hasDepth = () => state.open !== null && !isFlat(state.open.scan);
const canEditSlices = () => canEdit() && hasDepth();

/**
 * @param {typeof settings.tool} name
 * @param {string} text
 * @param {string} key
 * @returns {Command}
 */
function tool(name, text, key) {
  const run = () => Object.assign(settings, { tool: name });
  return { text, keys: [key], run, isOn: () => settings.tool === name };
}

/** @param {string} text @param {string[]} keys @param {() => unknown} run @returns {Command} */
function repeating(text, keys, run) {
  return { text, keys, run, repeats: true };
}

/**
 * @param {"is3d" | "showsDoubt" | "isSingle"} name
 * @param {string} text
 * @param {string} key
 * @returns {Command}
 */
function toggle(name, text, key) {
  const run = () => Object.assign(settings, { [name]: !settings[name] });
  return { text, keys: [key], run, isOn: () => settings[name] };
}

/** @param {boolean} isFilled @param {string} text @returns {Command} */
function style(isFilled, text) {
  const isOn = () => !state.hidesMasks && settings.isFilled === isFilled;
  return { text, keys: [], run: () => showMasks(isFilled), isOn };
}

/** @param {"undo" | "redo"} kind @param {string} text @param {string[]} keys @returns {Command} */
function step(kind, text, keys) {
  const isPossible = () =>
    isOpen() && (state.open?.status[`can_${kind}`] || outbox.waiting.length > 0);
  return { text, keys, run: () => send({ kind }), isPossible };
}

/** @param {boolean} isFilled */
function showMasks(isFilled) {
  [settings.isFilled, state.hidesMasks] = [isFilled, false];
}

/** @param {number} steps */
function resize(steps) {
  settings.brushStep = clamp(settings.brushStep + steps, 0, MOST_BRUSH_STEP);
}

function fillBetween() {
  const { value, mode } = ink(false);
  const [axis, index] = [state.axis, state.voxel[state.axis]];
  if (value !== null) send({ kind: "between", axis, index, value, mode });
}

function clearSlice() {
  const slice = shownSlice();
  if (slice) send({ kind: "clear", slice });
}

function nextChannel() {
  const channels = state.open?.scan.channels ?? [];
  settings.channel = channels[(channelNumber() + 1) % channels.length].name;
}

function nextPreset() {
  const names = presetNames();
  usePreset(names[(names.indexOf(currentPreset()) + 1) % names.length]);
}

/**
 * By their headings in the help.
 * @type {Record<string, Record<string, Command>>}
 */
// biome-ignore format: a table
export const GROUPS = {
  Draw: {
    brush: tool("brush", "Brush", "B"),
    eraser: tool("eraser", "Eraser: marks as background", "E"),
    outline: tool("outline", "Filled outline", "O"),
    piece: tool("piece", "Remove a piece with a click", "X"),
    smaller: repeating("Smaller brush", ["[", ","], () => resize(-1)),
    larger: repeating("Larger brush", ["]", "."], () => resize(1)),
    depth: { ...toggle("is3d", "Brush, erase and remove in 3D", "D"), isPossible: hasDepth },
    between: { text: "Fill between drawn slices", keys: ["F"], run: fillBetween, isPossible: () => canEditSlices() && state.value !== null },
    undo: step("undo", "Undo", ["Ctrl+Z"]),
    redo: step("redo", "Redo", ["Ctrl+Y", "Ctrl+Shift+Z"]),
  },
  Review: {
    acceptSlice: { text: "Accept the large plane's slice", keys: ["A"], run: () => acceptSlice(0), isPossible: canEditSlices },
    acceptOnwards: { text: "Accept it, and go to the next", keys: ["Shift+A"], run: () => acceptSlice(1), isPossible: canEditSlices },
    acceptCase: { text: "Accept the case, and go to the next", keys: ["Enter"], run: acceptCase, isPossible: canEdit },
    clear: { text: "Make the slice not drawn again", keys: ["Delete"], run: clearSlice, isPossible: canEdit },
    next: { text: "Next case", keys: ["N"], run: () => openCase(neighbour(1)) },
    previous: { text: "Previous case", keys: ["P"], run: () => openCase(neighbour(-1)) },
    search: { text: "Search the cases", keys: ["/"], run: () => byId("search").focus() },
    versions: { text: "Earlier versions", keys: ["Shift+V"], run: showVersions, isPossible: isOpen },
    refresh: { text: "Show the new prediction", keys: ["Shift+N"], run: takeNewestPrediction, isPossible: isOpen },
    train: { text: "Train", keys: ["Shift+T"], run: () => byId("train").click() },
  },
  Look: {
    up: repeating("Slice before", ["ArrowUp"], () => scroll(state.axis, -1)),
    down: repeating("Slice after", ["ArrowDown"], () => scroll(state.axis, 1)),
    move: tool("move", "Move the crosshair", "V"),
    zoomIn: repeating("Zoom in", ["+", "="], () => zoom(1.25)),
    zoomOut: repeating("Zoom out", ["-"], () => zoom(0.8)),
    fit: { text: "Fit to the window", keys: ["R"], run: () => planes.map((plane) => plane.camera.reset()) },
    turn: { text: "Enlarge the next plane", keys: ["L"], run: () => Object.assign(state, { axis: AXES[(state.axis + 1) % 3] }), isPossible: hasDepth },
    single: toggle("isSingle", "One plane, or three", "Shift+L"),
  },
  Display: {
    hide: { text: "Hide the masks", keys: ["H"], run: () => Object.assign(state, { hidesMasks: !state.hidesMasks }), isOn: () => state.hidesMasks },
    style: { text: "Fill or outline", keys: ["M"], run: () => showMasks(!settings.isFilled) },
    fill: style(true, "Masks as fills (M)"),
    outlines: style(false, "Masks as outlines (M)"),
    doubt: toggle("showsDoubt", "Where the model is unsure", "U"),
    channel: { text: "Next channel", keys: ["C"], run: nextChannel, isPossible: isOpen },
    preset: { text: "Next preset of contrast", keys: ["W"], run: nextPreset, isPossible: isOpen },
    help: { text: "Help", keys: ["?"], run: () => byId("help", HTMLDialogElement).showModal() },
  },
};

/** @type {Record<string, Command>} */
export const COMMANDS = Object.assign({}, ...Object.values(GROUPS));
