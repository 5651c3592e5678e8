// The list of answers.

import * as answers from "./answers.js";
import * as documents from "./documents.js";
import { $, fromTemplate } from "./dom.js";
import * as scope from "./scope.js";

const items = new Map(); // By the answer's id, its element.
const drawn = new WeakMap(); // By element, the state that it shows.

export const placeOf = ({ document, name }) => name || documents.titleOf(document);
export const answerAt = (element) => answers.get(element.closest("li").dataset.id);

function contextOf(answer) {
  if (answer.follows) return `Follows “${answers.get(answer.follows)?.question ?? "…"}”`;
  return answer.scope && !scope.chosen() ? `Asked of ${documents.titleOf(answer.scope)}` : "";
}

function fill(item, answer) {
  const part = (name) => item.querySelector(`.${name}`);
  part("context").textContent = contextOf(answer);
  if (drawn.get(item) === answer.state) return;
  drawn.set(item, answer.state);
  const [source] = answer.sources;
  const done = answer.state === "done";
  item.dataset.id = answer.id;
  item.className = answer.state;
  item.classList.toggle("follow-up", answer.follows !== null);
  item.ariaBusy = answer.state === "writing";
  part("question").textContent = answer.question;
  part("reply").textContent = answer.text.trim();
  part("source").hidden = !source;
  part("unsourced").hidden = !done || Boolean(source);
  part("unsaved").hidden = !answer.unsaved;
  part("follow").hidden = !done;
  part("remove").hidden = answer.state === "writing";
  part("figures").textContent = answer.note;
  if (!source) return;
  part("place").textContent = placeOf(source);
  part("page").textContent = source.page ? `, page ${source.page}` : "";
  part("quote").textContent = source.text;
}

// Keeps the answer in view as it grows, unless the reader has scrolled away from its end.
function following(item, change) {
  const box = $("transcript");
  const below = () => item.getBoundingClientRect().bottom - box.getBoundingClientRect().bottom;
  const before = below();
  change();
  if (before < 10 && before > -box.clientHeight) box.scrollTop += Math.max(0, below());
}

// Elements that stay are not moved, so they keep the focus.
export function draw() {
  const shown = answers.askedOf(scope.chosen());
  const ids = new Set(shown.map(({ id }) => id));
  for (const [id, item] of items) {
    if (ids.has(id)) continue;
    item.remove();
    items.delete(id);
  }
  let previous = null;
  for (const answer of shown) {
    if (!items.has(answer.id)) {
      items.set(answer.id, fromTemplate("answer"));
      if (previous) previous.after(items.get(answer.id));
      else $("answers").prepend(items.get(answer.id));
    }
    const item = (previous = items.get(answer.id));
    if (drawn.get(item) === "writing") following(item, () => fill(item, answer));
    else fill(item, answer);
  }
  $("save").disabled = !shown.some(({ state }) => state === "done");
}

export function drawText(answer) {
  const item = items.get(answer.id);
  if (item) following(item, () => (item.querySelector(".reply").textContent = answer.text.trim()));
}

export const scrollTo = (answer) => items.get(answer.id).scrollIntoView({ block: "nearest" });

function drawAfresh() {
  draw();
  $("transcript").scrollTop = $("transcript").scrollHeight;
}

answers.onChange(draw);
documents.onChange(draw);
scope.onChange(drawAfresh);
