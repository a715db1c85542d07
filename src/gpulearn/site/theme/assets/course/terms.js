// Shows a term's definition beside it: on hover, on focus, or at a tap.

const GAP = 6;
const MARGIN = 8;
const LINGER_MS = 150; // time for the pointer to cross from the term to its tooltip

const tip = Object.assign(document.createElement("div"), { id: "definition", hidden: true });
tip.setAttribute("role", "tooltip");
document.body.append(tip);

let shown = null;
let leaving = 0;
let isTouch = false;

function hide() {
  shown?.removeAttribute("aria-describedby");
  shown = null;
  tip.hidden = true;
}

function show(term) {
  clearTimeout(leaving);
  hide();
  shown = term;
  term.setAttribute("aria-describedby", tip.id);
  const more = Object.assign(document.createElement("a"), { href: term.href, tabIndex: -1 });
  more.textContent = "Glossary";
  tip.replaceChildren(`${term.dataset.definition} `, more);
  tip.hidden = false;

  const box = term.getBoundingClientRect();
  const room = document.documentElement.clientWidth - tip.offsetWidth - MARGIN;
  const fitsBelow = box.bottom + GAP + tip.offsetHeight < innerHeight;
  const top = fitsBelow ? box.bottom + GAP : box.top - GAP - tip.offsetHeight;
  tip.style.left = `${Math.max(MARGIN, Math.min(box.left, room)) + scrollX}px`;
  tip.style.top = `${top + scrollY}px`;
}

function leave(event) {
  if (event.pointerType !== "touch") leaving = setTimeout(hide, LINGER_MS);
}

for (const term of document.querySelectorAll("a.term")) {
  term.dataset.definition = term.title;
  term.removeAttribute("title");
  term.addEventListener("pointerenter", (event) => event.pointerType !== "touch" && show(term));
  term.addEventListener("pointerleave", leave);
  term.addEventListener("focus", () => show(term));
  term.addEventListener("blur", () => !isTouch && !tip.matches(":hover") && hide());
  term.addEventListener("click", (event) => {
    if (!isTouch) return;
    event.preventDefault(); // a finger cannot hover, so the link is in the tooltip
    show(term);
  });
}

tip.addEventListener("pointerenter", () => clearTimeout(leaving));
tip.addEventListener("pointerleave", leave);
addEventListener("resize", hide);
addEventListener("pointerdown", (event) => {
  isTouch = event.pointerType === "touch";
  if (!event.target.closest("a.term, #definition")) hide();
});
addEventListener("keydown", (event) => {
  isTouch = false;
  if (event.key === "Escape") hide();
});
