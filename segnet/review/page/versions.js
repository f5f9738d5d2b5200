/** The dialog that brings back an earlier version of the mask. */

/** @import {State, Version} from "./types.js" */
import { byId, make } from "./dom.js";
import { send } from "./outbox.js";
import { get } from "./server.js";
import { say, state } from "./state.js";
import { STATES, sentence } from "./words.js";

const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

export async function showVersions() {
  try {
    /** @type {{versions: Version[]}} */
    const { versions } = await (await get("versions", { case: state.name })).json();
    const rows = versions.map(({ name, saved, record }) => {
      const kind = record.accepted ? "accepted" : record.complete ? "edited" : "partial";
      return row(TIME.format(new Date(saved)), name, kind);
    });
    byId("version-list").replaceChildren(...rows, row("As it was before any review", null, null));
    byId("versions", HTMLDialogElement).showModal();
  } catch (error) {
    say(sentence(error));
  }
}

/** @param {string} title @param {string | null} version @param {State | null} kind */
function row(title, version, kind) {
  const onclick = () => {
    send({ kind: "restore", version });
    byId("versions", HTMLDialogElement).close();
  };
  const mark = make("span", { className: "state" }, kind ? STATES[kind] : "");
  if (kind) mark.dataset.state = kind;
  return make("li", {}, make("span", {}, title), mark, make("button", { onclick }, "Bring back"));
}
