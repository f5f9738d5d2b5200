/**
 * The window of each channel, which is kept from case to case: in the scan's own units where these
 * mean something, as in CT and PET, and else as a share of each scan's usual range.
 */

import { changed, settings, state } from "./state.js";

/**
 * Width and level, in Hounsfield units.
 * @type {Record<string, [number, number]>}
 */
const CT_PRESETS = {
  "Soft tissue": [400, 40],
  Lung: [1500, -600],
  Bone: [1800, 400],
  Brain: [80, 40],
  Liver: [150, 70],
};
const HAVE_UNITS = ["ct", "pet", "quantitative"];

export function channelNumber() {
  const names = state.open?.scan.channels.map((own) => own.name) ?? [];
  return Math.max(names.indexOf(settings.channel), 0);
}

export function channel() {
  return state.open?.scan.channels[channelNumber()] ?? { name: "", kind: "", usual: [0, 1] };
}

function key() {
  return `${channel().kind} ${channel().name}`;
}

/** Where the kept numbers start, and their unit. */
function scale() {
  const { kind, usual } = channel();
  return HAVE_UNITS.includes(kind) ? [0, 1] : [usual[0], usual[1] - usual[0]];
}

/**
 * Width and level.
 * @returns {[number, number]}
 */
export function currentWindow() {
  const own = settings.windows[key()];
  const [[start, unit], [low, high]] = [scale(), channel().usual];
  return own ? [own[0] * unit, start + own[1] * unit] : [high - low, (low + high) / 2];
}

/** @param {number} width @param {number} level */
export function setWindow(width, level) {
  const [start, unit] = scale();
  if (width > 0 && Number.isFinite(width + level)) {
    settings.windows[key()] = [width / unit, (level - start) / unit];
  }
  changed();
}

export function presetNames() {
  return channel().kind === "ct" ? Object.keys(CT_PRESETS) : ["Automatic"];
}

/** Empty for a window of the user's own. */
export function currentPreset() {
  const own = settings.windows[key()];
  const fits = (/** @type {string} */ name) => CT_PRESETS[name]?.join() === own.join();
  return own ? (presetNames().find(fits) ?? "") : presetNames()[0];
}

/** @param {string} name */
export function usePreset(name) {
  if (name in CT_PRESETS) settings.windows[key()] = CT_PRESETS[name];
  else delete settings.windows[key()];
  changed();
}
