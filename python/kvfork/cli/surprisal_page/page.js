// A word's figures are the CSS variables that shade it, so the shading needs no script.

const GAP = 8;
const tip = document.getElementById("tip");
const main = document.querySelector("main");

const asWord = (element) => (element?.matches(".word") ? element : null);

function describe(word) {
  main.querySelector("[aria-describedby]")?.removeAttribute("aria-describedby");
  tip.hidden = !word;
  if (!word) return;
  word.setAttribute("aria-describedby", tip.id);
  tip.querySelector("strong").textContent = word.textContent;
  for (const cell of tip.querySelectorAll("dd")) {
    const bits = word.style.getPropertyValue(`--${cell.dataset.measure}`);
    cell.textContent = bits ? `${bits} bits` : "unknown";
  }
  place(word.getBoundingClientRect());
}

// Above the word if there is room, and never past the window's sides.
function place(box) {
  const furthest = document.documentElement.clientWidth - tip.offsetWidth - GAP;
  const left = Math.min(box.left + (box.width - tip.offsetWidth) / 2, furthest);
  const above = box.top - tip.offsetHeight - GAP;
  tip.style.left = `${scrollX + Math.max(left, GAP)}px`;
  tip.style.top = `${scrollY + (above >= GAP ? above : box.bottom + GAP)}px`;
}

function wordAfterKey(word, key) {
  const words = [...word.parentElement.querySelectorAll(".word")];
  const forward = getComputedStyle(word).direction === "rtl" ? -1 : 1;
  const at = words.indexOf(word);
  const moves = { ArrowRight: at + forward, ArrowLeft: at - forward, Home: 0, End: words.length - 1 };
  return words[moves[key]];
}

// Not mouseover, which also fires when the keys scroll the page under a resting pointer.
main.addEventListener("mousemove", (event) => describe(asWord(event.target)));
main.addEventListener("mouseleave", () => describe(asWord(document.activeElement)));
main.addEventListener("focusout", () => describe(null));
main.addEventListener("focusin", ({ target }) => {
  if (!asWord(target)) return;
  // Each text is one tab stop, at the word that was last visited.
  target.parentElement.querySelector('[tabindex="0"]').tabIndex = -1;
  target.tabIndex = 0;
  describe(target);
});

document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") describe(null);
  if (!asWord(event.target) || event.altKey || event.ctrlKey || event.metaKey) return;
  const next = wordAfterKey(event.target, event.key);
  if (!next) return;
  event.preventDefault();
  next.focus();
});

function shade() {
  main.dataset.shade = document.querySelector("input:checked").value;
}
document.addEventListener("change", shade);
shade(); // A reload may keep the choice.
