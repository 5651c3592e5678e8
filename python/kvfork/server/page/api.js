// The server's routes. Paths are relative, so that the page also works under a proxy's prefix.

import { apiKey } from "./key.js";

export class Refusal extends Error {
  constructor(message, code) {
    super(message.replace(/^(file|text|questions): /, "")); // The user never sees these fields.
    this.code = code;
  }
}

function disconnected(error) {
  // A TypeError is how fetch() reports a network failure.
  throw error instanceof TypeError ? new Refusal("the server cannot be reached") : error;
}

// `body` is a form, or else goes as JSON.
async function send(method, path, body, signal) {
  const headers = {};
  // No key has other characters, and fetch() would throw on them.
  if (apiKey()) headers.Authorization = `Bearer ${apiKey().replace(/[^!-~]/g, "?")}`;
  if (!(body instanceof FormData)) {
    headers["Content-Type"] = "application/json";
    body = JSON.stringify(body);
  }
  const response = await fetch(path, { method, headers, body, signal }).catch(disconnected);
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  const message = reply?.error?.message ?? `the server answered with status ${response.status}`;
  throw new Refusal(message, reply?.error?.code);
}

export async function call(method, path, body) {
  return (await send(method, path, body)).json();
}

// Yields the events of a streamed reply. Aborting `signal` stops the server's work too.
export async function* stream(path, body, signal) {
  const response = await send("POST", path, body, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read().catch(disconnected);
    if (done) throw new Refusal("the connection closed before the reply was complete");
    const events = (unfinished + value).split("\n\n");
    unfinished = events.pop();
    for (const data of events.map((event) => event.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new Refusal(event.error.message, event.error.code);
      yield event;
    }
  }
}
