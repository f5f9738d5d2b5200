/** Starting the page. */

import { startCaseList } from "./case-list.js";
import { startClassPanel } from "./class-panel.js";
import { startControls } from "./controls.js";
import { startDisplayPanel } from "./display-panel.js";
import { byId, changeWatcher } from "./dom.js";
import { startModelPanel } from "./model-panel.js";
import { startNotices } from "./notices.js";
import { openCase } from "./opening.js";
import { listedCases, nextToReview } from "./order.js";
import { outbox, sendLeftovers } from "./outbox.js";
import { keepPolling, refresh } from "./polling.js";
import { classes, onChange, settings, state } from "./state.js";
import { keep, kept } from "./storage.js";
import { startViewer } from "./viewer.js";

startViewer();
startNotices();
await refresh();
if (state.overview) {
  document.title = `${state.overview.project} · segnet review`;
  Object.assign(settings, kept("settings"));
  const settingsChanged = changeWatcher();
  onChange(() => settingsChanged(settings) && keep("settings", settings));
  startControls();
  startCaseList();
  startClassPanel();
  startDisplayPanel();
  startModelPanel();
  outbox.events.addEventListener("answered", () => outbox.waiting.length || refresh());
  sendLeftovers();
  if (!classes().length) byId("new-name").focus();
  const last = kept("case");
  void openCase(state.rows.has(last) ? last : (nextToReview("") ?? listedCases()[0]?.name));
  void keepPolling();
}
