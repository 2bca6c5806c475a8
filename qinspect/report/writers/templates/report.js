"use strict";
const table = document.getElementById("tensors");
const [search, severity, role, count, more] = ["search", "severity", "role", "count", "more"].map((id) =>
  document.getElementById(id),
);
const asWritten = [...table.tBodies[0].rows];
const texts = new Map(asWritten.map((row) => [row, [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase()]));
const byName = new Intl.Collator("en", { numeric: true }).compare;
let ordered = asWritten;
let limit = 1000; // laying out tens of thousands of rows takes seconds

function show() {
  const words = search.value.toLowerCase().split(/\s+/);
  const matching = ordered.filter(
    (row) =>
      (!severity.value || row.dataset.severity === severity.value) &&
      (!role.value || row.dataset.role === role.value) &&
      words.every((word) => texts.get(row).includes(word)),
  );
  const shown = matching.slice(0, limit);
  const body = document.createElement("tbody");
  for (const row of shown) body.appendChild(row).hidden = false;
  table.tBodies[0].replaceWith(body);
  more.hidden = shown.length === matching.length;
  count.textContent = `${matching.length} of ${asWritten.length}` + (more.hidden ? "" : `, the first ${limit} shown`);
}

// Ascending, descending, then as written again. What was not measured always comes last.
function sortBy(heading) {
  const direction = { ascending: "descending", descending: null }[heading.ariaSort ?? ""];
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = direction === undefined ? "ascending" : direction;
  const sign = heading.ariaSort === "ascending" ? 1 : -1;
  const cells = asWritten.map((row) => row.cells[heading.cellIndex]);
  const entries = cells.map((cell) => ({ row: cell.parentNode, key: cell.dataset.key, text: cell.textContent }));
  entries.sort((a, b) => {
    if (a.key === "" || b.key === "") return (a.key === "") - (b.key === "");
    return sign * (a.key && b.key ? a.key - b.key || 0 : byName(a.text, b.text));
  });
  ordered = heading.ariaSort ? entries.map((entry) => entry.row) : asWritten;
  show();
}

for (const heading of table.tHead.rows[0].cells) heading.addEventListener("click", () => sortBy(heading));
for (const control of [search, severity, role]) control.addEventListener("input", show);
more.addEventListener("click", () => {
  limit = Infinity;
  show();
});
show();
