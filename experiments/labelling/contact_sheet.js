const { examples, multilabel, heading } = JSON.parse(document.getElementById("given").textContent);
const classes = document.getElementById("classes");
const download = document.getElementById("download");
const tiles = [...document.querySelectorAll("figure[data-cell]")].map((figure) => ({
  figure,
  label: figure.querySelector("input[list]"),
  keep: figure.querySelector("input[type=checkbox]"),
}));
const kept = () => tiles.filter(({ keep }) => keep.checked);
let unsaved = false;

function update() {
  for (const { label, keep } of tiles) keep.checked &&= multilabel || label.value.trim() !== "";
  document.getElementById("kept").textContent = kept().length;
  download.disabled = !kept().length;
}

// Two spellings of one name would be two classes. A new name joins the list.
function asSpelledBefore(typed) {
  const name = typed.trim();
  const known = [...classes.options].find(({ value }) => value.toLowerCase() === name.toLowerCase());
  return (known ?? classes.appendChild(new Option(name, name))).value;
}

// A spreadsheet would run a name such as =1+1. The commands drop the apostrophe when they read the table.
function cell(text) {
  const isFormula = /^[=+\-@]/.test(text) && Number.isNaN(Number(text));
  return `"${isFormula ? "'" : ""}${text.replaceAll('"', '""')}"`;
}

for (const { label, keep } of tiles) {
  // An empty box lists every class, and a filled one only those that match it.
  label.addEventListener("focus", () => {
    if (!multilabel) [label.placeholder, label.value] = [label.value, ""];
  });
  label.addEventListener("blur", () => {
    label.value = (label.value || label.placeholder).replace(multilabel ? /[^|]+/g : /.+/, asSpelledBefore);
    update();
  });
  label.addEventListener("input", () => (keep.checked = true));
}

document.addEventListener("input", () => {
  unsaved = true;
  update();
});

download.addEventListener("click", () => {
  const labels = new Map(examples);
  for (const { figure, label } of kept()) labels.set(figure.dataset.cell, label.value.trim());
  const lines = [`${heading},label`, ...[...labels].map((row) => row.map(cell).join(","))];
  const table = new Blob(["\ufeff", lines.join("\r\n"), "\r\n"], { type: "text/csv" });
  Object.assign(document.createElement("a"), { href: URL.createObjectURL(table), download: "support.csv" }).click();
  unsaved = false;
});

addEventListener("beforeunload", (event) => unsaved && event.preventDefault());
addEventListener("pageshow", update);
