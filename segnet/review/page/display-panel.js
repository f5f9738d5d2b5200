/** The controls of contrast, overlays and the brush's size. */

import { diameter } from "./brush.js";
import * as contrast from "./contrast.js";
import { byId, changeWatcher, setText } from "./dom.js";
import { changed, onChange, settings, state } from "./state.js";
import { rounded } from "./words.js";

const [channel, preset] = ["channel", "preset"].map((id) => byId(id, HTMLSelectElement));
const [width, level, opacity, doubt, size] = [
  "window-width",
  "window-level",
  "opacity",
  "doubt",
  "brush-size",
].map((id) => byId(id, HTMLInputElement));
const [choicesChanged, windowChanged] = [changeWatcher(), changeWatcher()];

/** @param {Partial<typeof settings>} changes */
function set(changes) {
  Object.assign(settings, changes);
  changed();
}

export function startDisplayPanel() {
  channel.onchange = () => set({ channel: channel.value });
  preset.onchange = () => contrast.usePreset(preset.value);
  width.onchange = level.onchange = () =>
    contrast.setWindow(width.valueAsNumber, level.valueAsNumber);
  opacity.oninput = () => set({ opacity: opacity.valueAsNumber, isFilled: true });
  doubt.onchange = () => set({ showsDoubt: doubt.checked });
  size.oninput = () => set({ brushStep: size.valueAsNumber });
  onChange(draw);
}

function draw() {
  opacity.valueAsNumber = settings.opacity;
  doubt.checked = settings.showsDoubt;
  size.valueAsNumber = settings.brushStep;
  if (!state.open) return;
  const { channels, has_millimetres } = state.open.scan;
  const unit = has_millimetres ? "mm" : "px";
  setText(byId("brush-text"), `${Number(diameter().toPrecision(2))} ${unit}`);
  const [names, presets] = [channels.map((own) => own.name), contrast.presetNames()];
  const chosen = [contrast.channel().name, contrast.currentPreset()];
  if (choicesChanged(names, presets, chosen)) {
    channel.replaceChildren(...names.map((name) => new Option(name, name)));
    const custom = Object.assign(new Option("Your own", ""), { hidden: true });
    preset.replaceChildren(...presets.map((name) => new Option(name)), custom);
    [channel.value, preset.value] = chosen;
    byId("channel-row").hidden = names.length < 2;
  }
  const numbers = contrast.currentWindow().map(rounded);
  if (windowChanged(numbers)) [width.value, level.value] = numbers;
}
