// Starting up, and what concerns the whole window.

import * as answers from "./answers.js";
import { call } from "./api.js";
import * as documents from "./documents.js";
import { $, on, report } from "./dom.js";
import { apiKey, setApiKey } from "./key.js";
import * as questions from "./questions.js";
import * as scope from "./scope.js";
import * as uploads from "./uploads.js";

async function start() {
  const { data: [model] } = await call("GET", "v1/models");
  $("model").textContent = model.id;
  answers.load();
  await documents.refresh(); // Before anything shows of a document that is gone.
  $("key").value = "";
  $("key-form").hidden = true;
  $("sign-out").hidden = !apiKey();
  $("main").hidden = false;
  $(documents.all().length > 0 ? "questions" : "pick").focus({ preventScroll: true });
  await scope.choose(location.hash.slice(1));
}

on($("key-form"), "submit", () => {
  setApiKey($("key").value.trim());
  return start();
});
on($("sign-out"), "click", () => {
  setApiKey("");
  location.replace(location.pathname);
});

addEventListener("keydown", ({ key }) => {
  if (key !== "Escape" || document.querySelector("dialog[open]")) return;
  if (!questions.escape()) uploads.cancel();
});
addEventListener("focus", () => {
  if (!$("main").hidden) documents.refresh().catch(report);
});

start().catch(report);
