// The server's routes. Paths are relative, so that the page also works under a proxy's prefix.

const KEY_ITEM = "kvfork-api-key";

export class Refusal extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

export const hasKey = () => sessionStorage.getItem(KEY_ITEM) !== null;
export const setKey = (key) => sessionStorage.setItem(KEY_ITEM, key);

async function send(method, path, body, signal) {
  const headers = { "Content-Type": "application/json" };
  // No key has other characters, and fetch() would throw on them.
  const key = sessionStorage.getItem(KEY_ITEM)?.replace(/[^!-~]/g, "?");
  if (key) headers.Authorization = `Bearer ${key}`;
  const response = await fetch(path, { method, headers, body: JSON.stringify(body), signal });
  if (response.ok) return response;
  const reply = await response.json().catch(() => null);
  const message = reply?.error?.message ?? `the server answered with status ${response.status}`;
  throw new Refusal(message, response.status);
}

export async function call(method, path) {
  return (await send(method, path)).json();
}

// Yields the events of a streamed reply. Aborting `signal` stops the server's work too.
export async function* stream(path, body, signal) {
  const response = await send("POST", path, { ...body, stream: true }, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unfinished = "";
  for (;;) {
    const { value, done } = await reader.read();
    if (done) throw new Refusal("the connection closed before the reply was complete");
    const events = (unfinished + value).split("\n\n");
    unfinished = events.pop();
    for (const data of events.map((event) => event.slice("data: ".length))) {
      if (data === "[DONE]") return;
      const event = JSON.parse(data);
      if (event.error) throw new Refusal(event.error.message);
      yield event;
    }
  }
}
