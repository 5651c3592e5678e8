// Answers in localStorage. Each is an item of its own, so that no tab writes over another's, and
// removing one needs no room.

import { checksum } from "./checksum.js";
import { $ } from "./dom.js";
import { apiKey } from "./key.js";

const OFF =
  "This browser's storage is turned off, so answers are lost when the page closes. " +
  "Save them as a table, or let this site keep data.";
const FULL =
  "This browser's storage is full, so new answers are lost when the page closes. " +
  "Save them as a table, and remove some to make room.";

// With the path, as a proxy may offer several servers at one origin.
const prefix = () => `kvfork-answer ${location.pathname} ${checksum(apiKey())} `;

// Returns undefined if the storage refuses.
function attempt(action) {
  try {
    return action();
  } catch (error) {
    $("storage-problem").textContent = error.name === "QuotaExceededError" ? FULL : OFF;
  }
}

export function load() {
  const items = attempt(() => Object.entries(localStorage)) ?? [];
  return items.filter(([name]) => name.startsWith(prefix())).map(([, json]) => JSON.parse(json));
}

// Returns whether it is kept.
export function save(answer) {
  const saved = attempt(() => {
    localStorage.setItem(prefix() + answer.id, JSON.stringify(answer));
    $("storage-problem").textContent = "";
    return true;
  });
  return saved ?? false;
}

export const remove = (id) => attempt(() => localStorage.removeItem(prefix() + id));

// When another tab saves or removes an answer, `listener` gets its id, and it or null.
export function watch(listener) {
  addEventListener("storage", ({ key, newValue }) => {
    if (key?.startsWith(prefix())) listener(key.slice(prefix().length), JSON.parse(newValue));
  });
}
