// The API key, which is kept until the tab closes.

const ITEM = "kvfork-api-key";

let key = "";
try {
  key = sessionStorage.getItem(ITEM) ?? "";
} catch {
  // Storage is turned off, which storage.js says. The key then lasts until a reload.
}

export const apiKey = () => key;

export function setApiKey(given) {
  key = given;
  try {
    sessionStorage.setItem(ITEM, key);
  } catch {
    // As above.
  }
}
