// A document's text, with a source marked in it.

import { $, count, countOf } from "./dom.js";

// The browser lays out only the blocks that are in view, so a long text costs little.
const BLOCK_LENGTH = 4000;

let shown = null;
let blocks = []; // Each has an element, and a start and an end in UTF-16 units.

export const shownId = () => shown?.id ?? null;

// The server counts code points, and JavaScript counts UTF-16 units. `offsets` must ascend.
function toUnits(text, offsets) {
  let unit = 0;
  let point = 0;
  return offsets.map((offset) => {
    for (; point < offset; point++) unit += text.codePointAt(unit) > 0xffff ? 2 : 1;
    return unit;
  });
}

// A block ends a line, so it ends at a line break or a space if there is one.
function blockEnd(text, start, limit) {
  if (limit - start <= BLOCK_LENGTH) return limit;
  const part = text.slice(start, start + BLOCK_LENGTH);
  const whole = part.replace(/[\ud800-\udbff]$/, ""); // Not half of an emoji.
  return start + (part.lastIndexOf("\n") + 1 || part.lastIndexOf(" ") + 1 || whole.length);
}

function cut(text, pageStarts) {
  const starts = pageStarts.length > 0 ? toUnits(text, pageStarts) : [0];
  return starts.flatMap((start, index) => {
    const limit = starts[index + 1] ?? text.length;
    const page = [];
    do {
      const end = blockEnd(text, start, limit);
      const element = document.createElement("div");
      element.textContent = text.slice(start, end);
      page.push({ element, start, end });
      start = end;
    } while (start < limit);
    if (pageStarts.length > 0) page[0].element.dataset.page = index + 1;
    return page;
  });
}

export function show(whole) {
  if (whole?.id === shown?.id && whole?.version === shown?.version) return;
  shown = whole;
  $("viewer").hidden = whole === null;
  $("no-text").hidden = whole !== null;
  const { name, text, tokens, page_starts: pageStarts } = whole ?? { text: "", page_starts: [] };
  blocks = cut(Array.isArray(text) ? `Token ids: ${text.join(" ")}` : text, pageStarts);
  $("sheet").replaceChildren(...blocks.map(({ element }) => element));
  $("sheet").scrollTop = 0;
  $("title").textContent = whole ? name || "Untitled" : "";
  const pages = pageStarts.length > 0 && countOf(pageStarts.length, "page");
  $("size").textContent = [pages, tokens && `${count(tokens)} tokens`].filter(Boolean).join(" · ");
}

export function unmark() {
  for (const { parentNode: element } of $("sheet").querySelectorAll("mark")) {
    element.replaceChildren(element.textContent);
  }
}

// Scrolls only the text, not the window.
export function mark(source) {
  unmark();
  const { text } = shown;
  const [from, to] = toUnits(text, [source.start, source.end]);
  for (const { element, start, end } of blocks) {
    const [first, last] = [Math.max(start, from), Math.min(end, to)];
    if (first >= last) continue;
    const marked = document.createElement("mark");
    marked.textContent = text.slice(first, last);
    element.replaceChildren(text.slice(start, first), marked, text.slice(last, end));
  }
  const sheet = $("sheet");
  const top = sheet.querySelector("mark").getBoundingClientRect().top;
  sheet.scrollTop += top - sheet.getBoundingClientRect().top - sheet.clientHeight / 3;
}
