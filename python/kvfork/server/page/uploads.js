// Adding documents, one after another: files that are chosen or dropped, and texts that are pasted.

import { Refusal, stream } from "./api.js";
import * as documents from "./documents.js";
import { $, count, countOf, fromTemplate, on, report, submitOnEnter } from "./dom.js";
import * as scope from "./scope.js";

const waiting = [];
let work = null; // While there are uploads, what cancels them.

export const cancel = () => work?.abort();

async function formOf(file) {
  // fetch() would report this as a failure of the network.
  const reader = file.stream().getReader();
  await reader.read().catch(() => {
    throw new Refusal("it cannot be read; if it is a folder, add the files that are in it");
  });
  reader.cancel();
  const form = new FormData();
  form.set("file", file);
  form.set("name", file.name);
  form.set("stream", "true");
  return form;
}

// Returns the new document. Its row stays only if there is something to say.
async function upload({ row, makeBody }) {
  const [note, progress] = row.querySelectorAll(".note, progress");
  let added;
  try {
    work.signal.throwIfAborted();
    note.textContent = "Reading…";
    progress.hidden = false;
    for await (const event of stream("v1/documents", await makeBody(), work.signal)) {
      if (event.object !== "document.progress") {
        added = event;
        continue;
      }
      note.textContent = `Reading… ${count(event.done)} of ${count(event.total)} tokens`;
      progress.value = event.done / (event.total || 1);
    }
    note.textContent = added.warnings?.join("\n") ?? "";
    row.dataset.state = "warned";
    if (note.textContent === "") row.remove();
  } catch (error) {
    row.dataset.state = work.signal.aborted ? "cancelled" : "failed";
    note.textContent = work.signal.aborted ? "Cancelled." : error.message;
    if (error.code === "invalid_api_key") report(error);
  }
  progress.hidden = true;
  return added;
}

async function uploadAll() {
  work = new AbortController();
  $("cancel").hidden = false;
  $("dismiss").hidden = true;
  $("status").textContent = "";
  const ids = [];
  let failures = 0;
  while (waiting.length > 0) {
    const next = waiting.shift();
    const added = await upload(next);
    if (!added) {
      failures++;
      continue;
    }
    ids.push(added.id);
    next.done?.();
    await documents.list().catch(report);
  }
  work = null;
  $("cancel").hidden = true;
  $("dismiss").hidden = $("uploads").childElementCount === 0;
  const left = failures > 0 ? ` Not added: ${count(failures)}.` : "";
  $("status").textContent = `Added ${countOf(ids.length, "document")}.${left}`;
  // A question that is half typed keeps its document.
  if (ids.length === 0 || $("questions").value !== "") return;
  await scope.choose(ids.length === 1 ? ids[0] : null);
  if (failures === 0) $("questions").focus();
}

async function add(uploads) {
  if (uploads.length === 0) return;
  if (!work) $("uploads").replaceChildren();
  for (const each of uploads) {
    const row = fromTemplate("upload");
    row.querySelector(".name").textContent = each.name;
    $("uploads").append(row);
    waiting.push({ ...each, row });
  }
  if (!work) await uploadAll();
}

const addFiles = (files) =>
  add([...files].map((file) => ({ name: file.name, makeBody: () => formOf(file) })));

// The text stays in the editor until the server has it.
function addPasted() {
  const body = { text: $("text").value, name: $("name").value.trim() || null, stream: true };
  const done = () => $("text").value === body.text && $("editor").reset();
  $("paster").close();
  return add([{ name: body.name ?? "Pasted text", makeBody: () => body, done }]);
}

on($("pick"), "click", () => $("file").click());
on($("file"), "change", ({ target }) => {
  const adding = addFiles(target.files);
  target.value = ""; // Or else choosing the same file again would do nothing.
  return adding;
});
on($("paste"), "click", () => $("paster").showModal());
on($("close-paster"), "click", () => $("paster").close());
on($("editor"), "submit", addPasted);
submitOnEnter($("text"), (event) => event.ctrlKey || event.metaKey);
on($("cancel"), "click", () => {
  cancel();
  $("pick").focus();
});
on($("dismiss"), "click", () => {
  $("uploads").replaceChildren();
  $("dismiss").hidden = true;
  $("pick").focus();
});

const carriesFiles = (event) => event.dataTransfer.types.includes("Files");
addEventListener("dragover", (event) => {
  if (!carriesFiles(event)) return;
  event.preventDefault();
  document.body.classList.add("dropping");
});
addEventListener("dragleave", () => document.body.classList.remove("dropping"));
on(window, "drop", (event) => {
  if (!carriesFiles(event)) return;
  event.preventDefault();
  document.body.classList.remove("dropping");
  $("paster").close();
  return addFiles(event.dataTransfer.files);
});
