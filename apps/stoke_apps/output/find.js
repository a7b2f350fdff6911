// Narrows the page's lists to the rows that have the typed words. Names are searched first, and failing those, all that
// a row shows. Until a whole word is typed, a part of one will do. A number is never a part of another, so 12 does not
// find 112.
const box = document.querySelector("#find input");
const rows = [...document.querySelectorAll(".row")];
const ownLists = [...document.querySelectorAll(".own")]; // where each name has a list, under its heading
const folded = (text) => text.toLowerCase().normalize("NFD").replace(/\p{M}/gu, "").replace(/\s+/g, " ").trim();
const WORD = "[\\p{L}\\p{N}]";
const NUMBER = "\\p{N}";
let names;
let texts;
let isReordered = false;

function textOf(element) {
  const parts = [];
  const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT);
  while (walker.nextNode()) {
    parts.push(walker.currentNode.data);
  }
  return folded(parts.join(" "));
}

// The text may not have one of the `neighbours` next to it, where it begins or ends with one itself.
function patternOf(wanted, neighbours) {
  const edge = (letter, look) => (new RegExp(neighbours, "u").test(letter) ? `(?${look}${neighbours})` : "");
  const letters = [...wanted];
  const literal = wanted.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  return new RegExp(edge(letters[0], "<!") + literal + edge(letters.at(-1), "!"), "u");
}

function namesOf(row) {
  const heading = row.closest(".own")?.querySelector("h3");
  const own = textOf(row.querySelector(".named, .names"));
  return heading ? `${folded(heading.textContent)}\n${own}` : own;
}

function rowsWith(wanted) {
  names ??= rows.map(namesOf);
  for (const searched of [() => names, () => (texts ??= rows.map(textOf))]) {
    for (const neighbours of [WORD, NUMBER]) {
      const pattern = patternOf(wanted, neighbours);
      const found = searched().map((text) => pattern.test(text));
      if (found.includes(true)) {
        return found;
      }
    }
  }
  return rows.map(() => false);
}

// The list of the very name comes first, and then those of names that have the words.
function putOwnListsFirst(wanted) {
  const parent = ownLists[0]?.parentElement;
  if (isReordered) {
    ownLists.forEach((list) => parent.append(list));
  }
  isReordered = false;
  if (!wanted) {
    return;
  }
  const pattern = patternOf(wanted, WORD);
  const heading = (list, part) => folded(list.querySelector(part).textContent);
  const having = ownLists.filter((list) => pattern.test(heading(list, "h3")));
  const exact = having.filter((list) => [heading(list, "h3"), heading(list, "h3 > :last-child")].includes(wanted));
  for (const list of [...exact, ...having.filter((other) => !exact.includes(other))].reverse()) {
    parent.prepend(list);
    isReordered = true;
  }
}

function narrow() {
  const wanted = folded(box.value);
  const shown = wanted ? rowsWith(wanted) : rows.map(() => true);
  rows.forEach((row, at) => (row.hidden = !shown[at]));
  for (const part of document.querySelectorAll(".part")) {
    part.hidden = !part.querySelector(".row:not([hidden])");
  }
  putOwnListsFirst(wanted);
  const found = `Filtered by \u201c${box.value.trim()}\u201d: ${shown.filter(Boolean).length} of ${rows.length} rows`;
  document.querySelector("#find output").value = wanted ? found : "";
}

box.addEventListener("input", narrow);
addEventListener("pageshow", narrow); // after Back, too
document.querySelector("#find").hidden = rows.length < 2;
