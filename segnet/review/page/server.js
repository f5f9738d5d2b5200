/** Calls to the server. Addresses are relative, and so carry the token. */

/** A status of 0 means that no answer came. */
export class ServerError extends Error {
  /** @param {string} message @param {number} status */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/** @param {string} address @param {RequestInit} [options] */
async function call(address, options) {
  let response;
  try {
    response = await fetch(`api/${address}`, options);
  } catch {
    throw new ServerError("segnet does not answer. Is it still running?", 0);
  }
  if (response.ok) return response;
  if (response.status === 403) {
    throw new ServerError("segnet was started anew. Open the address that it printed.", 403);
  }
  const isJson = response.headers.get("content-type") === "application/json";
  const words = isJson ? (await response.json()).error : "segnet failed; its terminal says how.";
  throw new ServerError(words, response.status);
}

/** @param {string} name @param {Record<string, string | number>} query */
export function get(name, query) {
  const pairs = Object.entries(query).map(([key, value]) => [key, String(value)]);
  return call(`${name}?${new URLSearchParams(pairs)}`);
}

/** @param {string} name @param {object} body */
export function post(name, body = {}) {
  const headers = { "content-type": "application/json" };
  return call(name, { method: "POST", headers, body: JSON.stringify(body) });
}
