/**
 * Edits on their way to the server, in order. Each stays in the browser's store until the server
 * has it on its disk, so that neither a reload nor a dead server loses it.
 */

/** @import {Change, Edit} from "./types.js" */
import { post, ServerError } from "./server.js";
import { changed, say, state, takeStatus } from "./state.js";
import { forget, keep, kept, keptKeys } from "./storage.js";
import { sentence } from "./words.js";

const RETRY_MS = 1000;
const REFUSED = [400, 409];

export const outbox = {
  /** @type {{edit: Edit, isKept: boolean}[]} */
  waiting: [],
  /** Why they cannot be sent. */
  problem: "",
  /** Tells of "answered", and of "refused". */
  events: new EventTarget(),
};
let isSending = false;
let lastTime = 0;

/** @param {Change} change */
export function send(change) {
  lastTime = Math.max(Date.now(), lastTime + 1);
  const id = `${lastTime}-${crypto.randomUUID().slice(0, 8)}`;
  const edit = { ...change, id, case: state.name };
  outbox.waiting.push({ edit, isKept: keep(`edit/${id}`, edit) });
  state.isTouched = true;
  void work();
}

/** Those of an earlier visit. If another tab is sending them too, the server takes each once. */
export function sendLeftovers() {
  const edits = keptKeys("edit/").map(kept).filter(Boolean);
  outbox.waiting.push(...edits.map((edit) => ({ edit, isKept: true })));
  void work();
}

async function work() {
  changed();
  if (isSending) return;
  isSending = true;
  for (let next = outbox.waiting[0]; next; next = outbox.waiting[0]) {
    const key = `edit/${next.edit.id}`;
    const wasSentElsewhere = next.isKept && !kept(key);
    if (wasSentElsewhere || (await deliver(next.edit))) {
      forget(key);
      outbox.waiting.shift();
      outbox.problem = "";
      outbox.events.dispatchEvent(new Event("answered"));
      changed();
    } else {
      changed();
      await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
    }
  }
  isSending = false;
}

/**
 * Whether that is the end of it.
 * @param {Edit} edit
 */
async function deliver(edit) {
  try {
    takeStatus(await (await post("edit", edit)).json());
    return true;
  } catch (error) {
    if (!(error instanceof ServerError && REFUSED.includes(error.status))) {
      outbox.problem = error instanceof Error ? error.message : String(error);
      return false;
    }
    say(edit.kind === "paint" ? `A stroke was not saved: ${error.message}` : sentence(error));
    outbox.events.dispatchEvent(new Event("refused"));
    return true;
  }
}
