// The answers so far. Each has:
//   id, which sorts by time, and question, text, sources and note
//   scope     the id of the document that was asked, or null for all of them
//   follows   the id of the answer that it goes on from, or null
//   versions  by id, the version of each document that it may quote
//   state     "writing", "done", "stopped" or "failed"; only those that are done are stored
//   cut       whether it stopped at the length limit
//   unsaved   whether the storage refused it

import * as storage from "./storage.js";

let answers = new Map();
let lastTime = 0;
const listeners = [];

const changed = () => listeners.forEach((listener) => listener());

export const onChange = (listener) => listeners.push(listener);
export const all = () => [...answers.values()];
export const get = (id) => answers.get(id);

export function load() {
  answers = new Map(storage.load().map((answer) => [answer.id, answer]));
  changed();
}

export function begin(question, scope, earlier) {
  lastTime = Math.max(lastTime + 1, Date.now());
  const answer = {
    id: `${lastTime}-${Math.random().toString(36).slice(2)}`,
    question,
    text: "",
    sources: [],
    note: "",
    scope,
    follows: earlier?.id ?? null,
    versions: { ...earlier?.versions },
    state: "writing",
  };
  answers.set(answer.id, answer);
  return answer;
}

export function end(answer, state, note) {
  if (!answers.has(answer.id)) return; // It was removed meanwhile.
  Object.assign(answer, { state, note });
  if (state === "done") answer.unsaved = !storage.save(answer);
  changed();
}

// These answers, the oldest first, and each before its follow-ups.
export function withFollowUps(first) {
  const followUps = Map.groupBy(all(), (answer) => answer.follows);
  const walk = (some) =>
    some
      .toSorted((a, b) => (a.id < b.id ? -1 : 1))
      .flatMap((answer) => [answer, ...walk(followUps.get(answer.id) ?? [])]);
  return [...new Set(walk(first))];
}

// Those of one document or, for null, every one.
export function askedOf(scope) {
  const asked = all().filter((answer) => scope === null || answer.scope === scope);
  return withFollowUps(asked.filter((answer) => !answers.has(answer.follows)));
}

// The [question, answer] pairs that lead to a follow-up of `answer`.
export function history(answer) {
  return answer ? [...history(get(answer.follows)), [answer.question, answer.text]] : [];
}

// Their follow-ups go too, as those may repeat them. Returns how many went.
export function remove(some) {
  const gone = withFollowUps(some.filter(({ id }) => answers.has(id)));
  for (const { id } of gone) {
    answers.delete(id);
    storage.remove(id);
  }
  if (gone.length > 0) changed();
  return gone.length;
}

storage.watch((id, answer) => {
  if (answer) answers.set(id, answer);
  else if (answers.has(id)) remove([get(id)]);
  changed();
});
