// The question box, and what can be done with an answer.

import * as answers from "./answers.js";
import * as asking from "./asking.js";
import * as documents from "./documents.js";
import { $, on, submitOnEnter } from "./dom.js";
import * as reader from "./reader.js";
import * as scope from "./scope.js";
import { saveTable } from "./table.js";
import * as transcript from "./transcript.js";

let followedId = null; // The answer that the next question goes on from.

function draw() {
  const followed = answers.get(followedId);
  const target = scope.chosen() ? documents.titleOf(scope.chosen()) : "all documents";
  const none = documents.all().length === 0;
  $("following").hidden = !followed;
  $("followed").textContent = followed?.question ?? "";
  $("stop").hidden = !answers.all().some(({ state }) => state === "writing");
  $("ask-controls").disabled = none;
  if (followed) $("questions").placeholder = "Ask a follow-up";
  else $("questions").placeholder = none ? "Add a document first." : `Ask ${target}`;
}

function follow(answer) {
  followedId = answer?.id ?? null;
  draw();
  $("questions").focus();
}

function openSource({ sources: [source], versions }) {
  return reader.open(source.document, { ...source, version: versions[source.document] });
}

async function ask() {
  const questions = $("questions").value.split("\n").map((line) => line.trim()).filter(Boolean);
  if (questions.length === 0) return;
  const earlier = answers.get(followedId);
  const chosen = scope.chosen();
  const asked = earlier ? earlier.scope : chosen;
  const begun = questions.map((question) => answers.begin(question, asked, earlier));
  $("questions").value = "";
  follow(null);
  transcript.draw();
  transcript.scrollTo(begun.at(-1));
  await asking.ask(begun, transcript.drawText);
  const kept = begun.filter(({ id }) => answers.get(id));
  $("spoken").textContent = kept.map(({ text, note }) => text || note).join("\n");
  const sourced = kept.findLast(({ sources }) => sources.length > 0);
  if (sourced && scope.chosen() === chosen) await openSource(sourced);
}

function stop() {
  asking.stop();
  $("questions").focus();
}

// What the Escape key does. Returns whether there was anything to do.
export function escape() {
  if (!$("following").hidden) follow(null);
  else if (!$("stop").hidden) stop();
  else return false;
  return true;
}

on($("answers"), "click", async ({ target }) => {
  const button = target.closest("button");
  if (!button) return;
  const answer = transcript.answerAt(button);
  if (button.matches(".follow")) {
    follow(answer);
  } else if (button.matches(".remove")) {
    answers.remove([answer]);
    $("transcript").focus();
  } else if (await openSource(answer)) {
    $("sheet").scrollIntoView({ block: "nearest" });
  }
});
on($("asker"), "submit", ask);
on($("stop"), "click", stop);
on($("unfollow"), "click", () => follow(null));
on($("save"), "click", () => {
  const done = answers.askedOf(scope.chosen()).filter(({ state }) => state === "done");
  const rows = done.map(({ question, text, cut, scope: id, sources: [source] }) => {
    const place = source ? transcript.placeOf(source) : id && documents.titleOf(id);
    return [question, text.trim() + (cut ? " [cut short]" : ""), place, source?.page, source?.text];
  });
  saveTable("answers.csv", [["question", "answer", "document", "page", "source"], ...rows]);
});
submitOnEnter($("questions"), (event) => !event.shiftKey);

answers.onChange(draw);
documents.onChange(draw);
scope.onChange(() => {
  followedId = null;
  draw();
});
