// Narrows the page's lists to the rows with a name. A whole name wins over parts of names, so that 12 does not find 112.
const box = document.querySelector("#find input");
const rows = [...document.querySelectorAll(".row")];
const folded = (text) => text.trim().toLowerCase().normalize("NFD").replace(/\p{M}/gu, "");
let names;
box.addEventListener("input", () => {
  names ??= rows.map((row) => [...row.querySelector(".names").children].map((name) => folded(name.textContent)));
  const wanted = folded(box.value);
  const isWhole = wanted && names.some((own) => own.includes(wanted));
  rows.forEach((row, at) => {
    row.hidden = !names[at].some((name) => (isWhole ? name === wanted : name.includes(wanted)));
  });
  for (const part of document.querySelectorAll(".part")) {
    part.hidden = !part.querySelector(".row:not([hidden])");
  }
  const found = rows.filter((row) => !row.hidden).length;
  document.querySelector("#find output").value = wanted ? `${found} of ${rows.length} rows` : "";
});
document.querySelector("#find").hidden = rows.length < 2;
