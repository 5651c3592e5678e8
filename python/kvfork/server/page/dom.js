// Text from a user, a document or the model only ever goes into the page as text nodes.

import { apiKey } from "./key.js";

export const $ = (id) => document.getElementById(id);
export const fromTemplate = (id) => $(id).content.firstElementChild.cloneNode(true);

export const count = (number) => number.toLocaleString("en");
export const countOf = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const explain = ({ message }) =>
  `${message[0].toUpperCase()}${message.slice(1)}.`.replace(/\.\.$/, ".");

export function report(error) {
  if (error.code !== "invalid_api_key") {
    $("problem").textContent = explain(error);
    return;
  }
  $("problem").textContent = apiKey() ? "The server does not know that key." : "";
  $("main").hidden = $("sign-out").hidden = true;
  $("key-form").hidden = false;
  $("key").select();
}

// For what the user does. It clears the last action's messages, and reports its own failure.
export function on(target, type, action) {
  target.addEventListener(type, (event) => {
    if (type === "submit") event.preventDefault();
    $("problem").textContent = $("notice").textContent = "";
    (async () => action(event))().catch(report);
  });
}

export function submitOnEnter(field, wanted) {
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing || !wanted(event)) return;
    event.preventDefault();
    field.form.requestSubmit();
  });
}
