// Text from a user or the model only ever goes into the page as text nodes, never as markup.

import { Refusal, call, hasKey, setKey, stream } from "./api.js";

const ANSWER_TOKENS = 512;
const LARGEST_FILE = 50e6; // Far past any context, and about what a text area can take.

const $ = (id) => document.getElementById(id);
const count = (number) => number.toLocaleString("en");
const secondsSince = (start) => `${((performance.now() - start) / 1000).toFixed(1)} s`;

let openId = null; // The document that questions go to.
let fileName = null; // Where the editor's text came from.
let work = new AbortController(); // Ends whatever is in flight for the document on screen.
const transcripts = new Map(); // By document id, the answers so far.

// Failures

function explain(error) {
  // This is how fetch() reports a network failure.
  const message = error instanceof TypeError ? "the server cannot be reached" : error.message;
  return `${message[0].toUpperCase()}${message.slice(1)}.`.replace(/\.\.$/, ".");
}

function report(error) {
  if (error.name === "AbortError") return;
  if (error.status !== 401) {
    $("problem").textContent = explain(error);
    return;
  }
  $("problem").textContent = hasKey() ? "The server does not know that key." : "";
  $("main").hidden = true;
  $("key-form").hidden = false;
  $("key").select();
}

function on(target, type, action) {
  target.addEventListener(type, (event) => {
    if (type === "submit") event.preventDefault();
    $("problem").textContent = "";
    (async () => action(event))().catch(report);
  });
}

function stopWork() {
  work.abort();
  work = new AbortController();
}

// The document

// `state` is "editing", "reading" or "ready".
function show(state, id = null) {
  openId = id;
  $("main").dataset.state = state;
  $("editor").hidden = state !== "editing";
  $("viewer").hidden = state === "editing";
  $("progress").hidden = $("cancel").hidden = state !== "reading";
  $("delete").hidden = $("new").hidden = state !== "ready";
  $("ask-controls").disabled = state !== "ready";
  $("questions").placeholder = state === "ready" ? "Ask about it." : "Read a document first.";
  $("documents").value = id ?? "";
  $("answers").replaceChildren(...(transcripts.get(id) ?? []));
}

function display(text) {
  $("sheet").textContent = text;
  $("sheet").scrollTop = 0;
  CSS.highlights?.delete("read");
}

// A highlight, because splitting the text in two would lay all of it out again at every report.
function markRead(share) {
  const sheet = $("sheet");
  const range = new Range();
  range.setStart(sheet.firstChild, 0);
  range.setEnd(sheet.firstChild, Math.floor(share * sheet.firstChild.length));
  CSS.highlights?.set("read", new Highlight(range));
  sheet.scrollTop = share * sheet.scrollHeight - sheet.clientHeight / 2;
  $("progress").value = share;
}

async function listDocuments() {
  const { data } = await call("GET", "v1/documents");
  const options = data.map(({ id, name, preview }) => new Option(name || preview || id, id));
  $("documents").replaceChildren(new Option("New document", ""), ...options);
  $("documents").hidden = data.length === 0;
  $("documents").value = openId ?? "";
}

function edit(text = "", name = null, note = "") {
  stopWork();
  show("editing");
  fileName = name;
  $("text").value = text;
  $("file-note").textContent = note;
}

function startAfresh() {
  edit();
  $("text").focus();
}

async function read() {
  const text = $("text").value;
  const start = performance.now();
  const { signal } = work;
  show("reading");
  display(text);
  $("progress").removeAttribute("value");
  $("status").textContent = "Reading…";
  $("cancel").focus();
  try {
    for await (const event of stream("v1/documents", { text, name: fileName }, signal)) {
      if (event.object === "document.progress") {
        $("status").textContent = `Reading… ${count(event.done)} of ${count(event.total)} tokens`;
        markRead(event.done / (event.total || 1));
        continue;
      }
      const reused = event.cached_tokens ? `, ${count(event.cached_tokens)} of them reused` : "";
      $("status").textContent =
        `Read ${count(event.tokens)} tokens in ${secondsSince(start)}${reused}`;
      CSS.highlights?.delete("read");
      $("sheet").scrollTop = 0;
      show("ready", event.id);
      $("questions").focus();
    }
  } catch (error) {
    if (!signal.aborted) show("editing");
    throw error;
  }
  await listDocuments();
}

function cancelReading() {
  edit($("text").value, fileName, $("file-note").textContent);
  $("text").focus();
}

// The focus stays where it is, as the arrow keys in the list open each document in turn.
async function open(id) {
  stopWork();
  const { signal } = work;
  const { text, tokens } = await call("GET", `v1/documents/${id}`);
  if (signal.aborted) return;
  show("ready", id);
  display(Array.isArray(text) ? `Token ids: ${text.join(" ")}` : text);
  $("status").textContent = `${count(tokens)} tokens`;
}

async function remove() {
  await call("DELETE", `v1/documents/${openId}`);
  transcripts.delete(openId);
  // The text stays in the editor, so that a slip costs only reading it again.
  edit($("sheet").textContent, null, "Deleted from the server.");
  $("text").focus();
  await listDocuments();
}

// Files

// Returns the text, and a remark if its encoding is a guess.
function decode(bytes) {
  const marked = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.subarray(0, 2).join()];
  try {
    return [new TextDecoder(marked ?? "utf-8", { fatal: true }).decode(bytes), ""];
  } catch {
    return [new TextDecoder("windows-1252").decode(bytes), " (not UTF-8; read as Windows-1252)"];
  }
}

async function load(file) {
  if (!file) return;
  if (file.size > LARGEST_FILE) throw new Refusal(`the file ${file.name} is over 50 MB`);
  const [text, remark] = decode(new Uint8Array(await file.arrayBuffer()));
  if (text.includes("\0") || text.startsWith("%PDF-")) {
    throw new Refusal(`the file ${file.name} is not plain text; save it as text, or paste its words`);
  }
  edit(text, file.name, file.name + remark);
  $("editor").querySelector(".primary").focus();
}

// Questions

function addAnswer(question) {
  const item = $("answer").content.firstElementChild.cloneNode(true);
  item.querySelector("h3").textContent = question;
  transcripts.set(openId, [...(transcripts.get(openId) ?? []), item]);
  $("answers").append(item);
  $("stop").hidden = false;
  return item;
}

function endAnswer(item, figures) {
  item.querySelector(".figures").textContent = figures;
  item.removeAttribute("aria-busy");
  $("stop").hidden = $("answers").querySelector("[aria-busy]") === null;
}

function showCost(item, result, start) {
  const { cached_tokens: reused, prompt_tokens: prompt } = result;
  const bar = item.querySelector(".bar");
  bar.hidden = false;
  bar.firstElementChild.style.width = `${(100 * reused) / prompt}%`;
  const cut = result.finish_reason === "length" ? " · stopped at the length limit" : "";
  const made = `${count(result.token_ids.length)} written in ${secondsSince(start)}`;
  endAnswer(item, `${count(reused)} of ${count(prompt)} tokens reused · ${made}${cut}`);
}

// Keeps the newest text in view, unless the reader has scrolled up.
function following(change) {
  const box = $("transcript");
  const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 40;
  change();
  if (atEnd) box.scrollTop = box.scrollHeight;
}

async function ask() {
  const questions = $("questions").value.split("\n").map((line) => line.trim()).filter(Boolean);
  if (questions.length === 0) return;
  $("questions").value = "";
  $("questions").focus();
  const start = performance.now();
  const items = questions.map(addAnswer);
  $("transcript").scrollTop = $("transcript").scrollHeight;
  const body = { questions, max_new_tokens: ANSWER_TOKENS };
  try {
    for await (const delta of stream(`v1/documents/${openId}/ask`, body, work.signal)) {
      following(() => {
        const reply = items[delta.index].querySelector(".reply");
        reply.append(reply.textContent ? delta.text : delta.text.trimStart());
        if (delta.result) showCost(items[delta.index], delta.result, start);
      });
    }
  } catch (error) {
    const stopped = error.name === "AbortError";
    for (const item of items.filter((each) => each.hasAttribute("aria-busy"))) {
      item.classList.toggle("failed", !stopped);
      endAnswer(item, stopped ? "Stopped." : explain(error));
    }
  }
}

function stopAnswers() {
  stopWork();
  $("questions").focus();
}

// Wiring

async function start() {
  const { data: [model] } = await call("GET", "v1/models");
  $("model").textContent = `${model.id} · up to ${count(model.context_length)} tokens`;
  await listDocuments();
  $("key-form").hidden = true;
  $("main").hidden = false;
  startAfresh();
}

function submitOnEnter(field, wanted) {
  field.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.isComposing || !wanted(event)) return;
    event.preventDefault();
    field.form.requestSubmit();
  });
}

on($("key-form"), "submit", () => {
  setKey($("key").value.trim());
  return start();
});
on($("editor"), "submit", read);
on($("asker"), "submit", ask);
on($("cancel"), "click", cancelReading);
on($("stop"), "click", stopAnswers);
on($("delete"), "click", remove);
on($("new"), "click", startAfresh);
on($("documents"), "change", ({ target }) => (target.value ? open(target.value) : edit()));
on($("pick"), "click", () => $("file").click());
on($("file"), "change", ({ target }) => load(target.files[0]).finally(() => (target.value = "")));
on($("text"), "input", () => {
  fileName = null;
  $("file-note").textContent = "";
});
submitOnEnter($("text"), (event) => event.ctrlKey || event.metaKey);
submitOnEnter($("questions"), (event) => !event.shiftKey);

addEventListener("keydown", ({ key }) => {
  if (key !== "Escape") return;
  if ($("main").dataset.state === "reading") cancelReading();
  else if (!$("stop").hidden) stopAnswers();
});

const carriesFile = (event) => event.dataTransfer.types.includes("Files");
addEventListener("dragover", (event) => {
  if (!carriesFile(event)) return;
  event.preventDefault();
  document.body.classList.add("dropping");
});
addEventListener("dragleave", () => document.body.classList.remove("dropping"));
addEventListener("drop", (event) => {
  if (!carriesFile(event)) return;
  event.preventDefault();
  document.body.classList.remove("dropping");
  $("problem").textContent = "";
  load(event.dataTransfer.files[0]).catch(report);
});

start().catch(report);
