// The pane beside the answers: which text is open in it, and deleting that.

import * as documents from "./documents.js";
import { $, on } from "./dom.js";
import * as viewer from "./viewer.js";

let turn = 0; // Replies may overtake each other, and the last to be asked for counts.
let doomed = null;

// Opens a document, or none for null. Returns whether it is on screen.
export async function open(id, source) {
  const mine = ++turn;
  const whole = id && (await documents.fetchWhole(id));
  if (mine !== turn) return false;
  viewer.show(whole);
  if (whole && source && source.version === whole.version) viewer.mark(source);
  else viewer.unmark();
  return whole !== null;
}

on($("delete"), "click", () => {
  doomed = viewer.shownId();
  $("doomed").textContent = documents.titleOf(doomed);
  $("confirm").showModal();
});
on($("keep"), "click", () => $("confirm").close());
on($("really-delete"), "click", async () => {
  $("confirm").close();
  await documents.remove(doomed);
  $("pick").focus();
});
