// Narrows the page's lists to the rows with a name that has the typed words. Until a whole word is typed, a part of one
// will do. A number is never a part of another, so 12 does not find 112.
const box = document.querySelector("#find input");
const rows = [...document.querySelectorAll(".row")];
const folded = (text) => text.trim().toLowerCase().normalize("NFD").replace(/\p{M}/gu, "");
let names;

function rowsWith(wanted, neighbours) {
  const edge = (letter, look) => (new RegExp(neighbours, "u").test(letter) ? `(?${look}${neighbours})` : "");
  const letters = [...wanted];
  const literal = wanted.replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  const pattern = new RegExp(edge(letters[0], "<!") + literal + edge(letters.at(-1), "!"), "u");
  return names.map((own) => own.some((name) => pattern.test(name)));
}

function narrow() {
  const wanted = folded(box.value);
  let shown = rows.map(() => true);
  if (wanted) {
    names ??= rows.map((row) => [...row.querySelector(".names").children].map((name) => folded(name.textContent)));
    shown = rowsWith(wanted, "[\\p{L}\\p{N}]");
    shown = shown.includes(true) ? shown : rowsWith(wanted, "\\p{N}");
  }
  rows.forEach((row, at) => (row.hidden = !shown[at]));
  for (const part of document.querySelectorAll(".part")) {
    part.hidden = !part.querySelector(".row:not([hidden])");
  }
  const found = `Filtered by \u201c${box.value.trim()}\u201d: ${shown.filter(Boolean).length} of ${rows.length} rows`;
  document.querySelector("#find output").value = wanted ? found : "";
}

box.addEventListener("input", narrow);
addEventListener("pageshow", narrow); // after Back, too
document.querySelector("#find").hidden = rows.length < 2;
