// The server's documents, and keeping what the browser holds of them in step.

import * as answers from "./answers.js";
import { call } from "./api.js";
import { checksum } from "./checksum.js";
import { $, countOf } from "./dom.js";
import * as viewer from "./viewer.js";

let summaries = new Map();
const listeners = [];

export const onChange = (listener) => listeners.push(listener);
export const all = () => [...summaries.values()];
export const get = (id) => summaries.get(id);
export const titleOf = (id) => get(id)?.name || get(id)?.preview || id;

export async function list() {
  const { data } = await call("GET", "v1/documents");
  summaries = new Map(data.map((summary) => [summary.id, summary]));
  listeners.forEach((listener) => listener());
}

function unlessMissing(error) {
  if (error.code !== "document_not_found") throw error;
  return null;
}

const askedOrQuoting = (id) =>
  answers.all().filter((answer) => answer.scope === id || id in answer.versions);

// The document as it is now, or null. Whatever the browser holds of another version goes.
export async function fetchWhole(id) {
  // Before the request, as a later answer may have a newer version than the reply.
  const earlier = answers.all().filter((answer) => id in answer.versions);
  const whole = await call("GET", `v1/documents/${id}`).catch(unlessMissing);
  if (whole) whole.version = checksum(JSON.stringify([whole.name, whole.text, whole.page_starts]));
  const removed = answers.remove(
    whole ? earlier.filter(({ versions }) => versions[id] !== whole.version) : askedOrQuoting(id),
  );
  if (removed > 0) {
    const cause = whole ? `${whole.name || "a document"} was replaced` : "a document was deleted";
    $("notice").append(`Removed ${countOf(removed, "answer")}, as ${cause}. `);
  }
  if (viewer.shownId() === id) viewer.show(whole);
  if (!whole && summaries.has(id)) await list();
  return whole;
}

// Catches up with what was deleted or replaced from elsewhere.
export async function refresh() {
  const ids = answers.all().flatMap(({ scope, versions }) => [scope, ...Object.keys(versions)]);
  for (const id of new Set([viewer.shownId(), ...ids].filter(Boolean))) await fetchWhole(id);
  await list();
}

export async function remove(id) {
  await call("DELETE", `v1/documents/${id}`).catch(unlessMissing);
  answers.remove(askedOrQuoting(id));
  if (viewer.shownId() === id) viewer.show(null);
  await list();
}
