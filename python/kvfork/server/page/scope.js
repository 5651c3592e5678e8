// The list of documents, in which the user chooses what to ask: one of them, or all.

import * as documents from "./documents.js";
import { $, count, fromTemplate, on, report } from "./dom.js";
import * as reader from "./reader.js";

const byTitle = new Intl.Collator(undefined, { numeric: true });
const dates = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

let id = null;
let drawn = "";
const listeners = [];

export const onChange = (listener) => listeners.push(listener);
// A document's id, or null for all.
export const chosen = () => id;

function tick() {
  for (const input of $("scopes").querySelectorAll("input")) {
    input.checked = input.value === (id ?? "");
  }
}

export async function choose(wanted) {
  id = documents.get(wanted) ? wanted : null;
  history.replaceState(null, "", id ? `#${id}` : location.pathname); // For a reload.
  tick();
  listeners.forEach((listener) => listener());
  await reader.open(id);
}

function option([value, title, detail]) {
  const label = fromTemplate("scope");
  label.querySelector("input").value = value;
  label.querySelector(".name").textContent = label.title = title;
  label.querySelector(".hint").textContent = detail;
  return label;
}

function draw() {
  const rows = documents
    .all()
    .map(({ id, created }) => [id, documents.titleOf(id), dates.format(created * 1000)])
    .sort((a, b) => byTitle.compare(a[1], b[1]));
  if (JSON.stringify(rows) === drawn) return;
  drawn = JSON.stringify(rows);
  const hadFocus = $("scopes").contains(document.activeElement);
  const everything = ["", "All documents", `${count(rows.length)} in all`];
  $("scopes").replaceChildren(...[everything, ...rows].map(option));
  $("scopes").hidden = rows.length === 0;
  if (id && !documents.get(id)) choose(null).catch(report);
  tick();
  if (hadFocus) $("scopes").querySelector(":checked").focus();
}

documents.onChange(draw);
// The focus stays where it is, as the arrow keys choose each in turn.
on($("scopes"), "change", ({ target }) => choose(target.value));
// Tab would pass every answer on the way.
$("scopes").addEventListener("keydown", (event) => {
  if (event.key !== "Enter") return;
  event.preventDefault();
  $("questions").focus();
});
