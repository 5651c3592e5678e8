// Putting questions to the server.

import * as answers from "./answers.js";
import { Refusal, call, stream } from "./api.js";
import * as documents from "./documents.js";
import { count, explain, report } from "./dom.js";

const ANSWER_TOKENS = 512;

let work = new AbortController();

export function stop() {
  work.abort();
  work = new AbortController();
}

function describe(result, start) {
  const seconds = ((performance.now() - start) / 1000).toFixed(1);
  const reused = `${count(result.cached_tokens)} of ${count(result.prompt_tokens)} tokens reused`;
  const cut = result.finish_reason === "length" ? " · stopped at the length limit" : "";
  return `${reused} · ${count(result.token_ids.length)} written in ${seconds}\u00a0s${cut}`;
}

// The documents that an answer may quote. With no source, they are those that its question finds.
async function quotedBy({ scope, sources, question }) {
  if (scope) return [scope];
  const search = async () => (await call("POST", "v1/search", { query: question })).data;
  const found = sources.length > 0 ? sources : await search();
  return found.map((source) => source.document);
}

// Ties an answer to its documents' versions, so that it goes when they do.
async function tie(answer, sources) {
  for (const id of new Set(await quotedBy({ ...answer, sources }))) {
    const whole = await documents.fetchWhole(id);
    const own = sources.filter((source) => source.document === id);
    if (!whole || !own.every((source) => whole.text.includes(source.text))) {
      answer.text = "";
      throw new Refusal("the document was deleted or replaced meanwhile; ask again");
    }
    answer.versions[id] = whole.version;
  }
  answer.sources = sources;
}

async function run(batch, history, onText) {
  const { signal } = work;
  const [{ scope }] = batch;
  const start = performance.now();
  const body = {
    questions: batch.map(({ question }) => question),
    history: history.length > 0 ? history : null,
    // A document of token ids has no preview, and no text to quote.
    sources: scope && !documents.get(scope).preview ? 0 : 1,
    max_new_tokens: ANSWER_TOKENS,
    stream: true,
  };
  const path = scope ? `v1/documents/${scope}/ask` : "v1/ask";
  try {
    for await (const delta of stream(path, body, signal)) {
      const answer = batch[delta.index];
      answer.text += delta.text;
      onText(answer);
      if (!delta.result) continue;
      answer.cut = delta.result.finish_reason === "length";
      const note = describe(delta.result, start);
      await tie(answer, delta.result.sources);
      answers.end(answer, "done", note);
    }
  } catch (error) {
    if (batch.length === 1 && error instanceof Refusal) {
      error.message = error.message.replace(/^Row 0: /, "");
    }
    const unfinished = batch.filter(({ state }) => state === "writing");
    for (const answer of unfinished) {
      if (signal.aborted) answers.end(answer, "stopped", "Stopped.");
      else answers.end(answer, "failed", explain(error));
    }
    if (error.code === "invalid_api_key") report(error);
    if (error.code === "document_not_found") await documents.fetchWhole(scope);
    for (const answer of unfinished) if (answer.text) await tie(answer, []);
  }
}

// `begun` have one scope, and follow one answer or none.
export async function ask(begun, onText) {
  const history = answers.history(answers.get(begun[0].follows));
  // A question that finds no passage has its whole request refused, so each has its own.
  const batches = begun[0].scope ? [begun] : begun.map((answer) => [answer]);
  await Promise.all(batches.map((batch) => run(batch, history, onText)));
}
