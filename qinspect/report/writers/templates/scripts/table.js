// The table of all tensors. A view of it is its filters and its order, such as { find: "layer 3", sort: "-SQNR" }.

const FIRST_ROWS = 100; // laying out thousands of rows takes seconds
const CONTROLS = ["find", "severity", "role", "sort"];
let view = null;
let rows = []; // the cards that the view has, in its order

function showView(wanted) {
  view = wanted;
  rows = rowsOf(view);
  for (const id of CONTROLS) byId(id).value = view[id] ?? "";
  const group = view.block ?? view.op ?? "";
  byId("group").hidden = !group;
  byId("group").textContent = `${group} ✕`;
  for (const heading of byId("tensors").tHead.rows[0].cells) {
    heading.ariaSort = { [heading.textContent]: "ascending", [`-${heading.textContent}`]: "descending" }[view.sort] ?? null;
  }
  showRows(FIRST_ROWS);
}

const shownRows = () => byId("tensors").tBodies[0].rows.length;

function showRows(limit) {
  byId("tensors").tBodies[0].replaceChildren(...rows.slice(0, limit).map(rowOf));
  byId("more").hidden = rows.length <= limit;
  const [count, total, first] = [rows.length, index.roles.length, limit].map((number) => number.toLocaleString("en"));
  const filters = [view.find && `“${view.find}”`, view.block, view.op, view.severity, view.role].filter(Boolean);
  const parts = [filters.length ? `${count} of ${total} match ${filters.join(", ")}` : `${total} in all`];
  if (rows.length > limit) parts.push(`the first ${first} are shown`);
  byId("count").textContent = parts.join("; ");
}

function rowOf(card) {
  const name = element("td", { class: "text" }, namesOf(card));
  return element("tr", { "data-card": card }, name, index.columns.map((column) => cellOf(column, card)));
}

function cellOf({ title, isText, texts, ranks }, card) {
  const classes = `${isText ? "text" : ""} ${ranks[card] === null ? "blank" : ""}`;
  const cell = element("td", { class: classes, "data-label": title }, texts[card]);
  if (title === "finding" && index.severities[card]) {
    const rule = findingsOn(card).find((finding) => finding.severity === index.severities[card])?.rule;
    cell.replaceChildren(element("span", { class: `word ${texts[card]}` }, texts[card]), " ", element("small", {}, rule));
  }
  return cell;
}

// Shows the view with these changes, from its first row, and puts it in the address.
function changeView(changes) {
  showView(Object.fromEntries(Object.entries({ ...view, ...changes }).filter(([, value]) => value)));
  if (byId("listing").getBoundingClientRect().top < 0) byId("all").scrollIntoView();
  rememberView(Object.keys(view).length ? address(view) : "#all");
}

function watchTable() {
  for (const id of CONTROLS) byId(id).addEventListener("input", () => changeView({ [id]: byId(id).value }));
  byId("group").addEventListener("click", () => changeView({ block: "", op: "" }));
  byId("more").addEventListener("click", () => {
    showRows(Math.min(5 * shownRows(), shownRows() + 1000));
    rememberView();
  });
  for (const heading of byId("tensors").tHead.rows[0].cells) {
    const title = heading.textContent;
    const following = { [title]: `-${title}`, [`-${title}`]: "" }; // ascending, descending, then as written again
    heading.addEventListener("click", () => changeView({ sort: following[view.sort] ?? title }));
  }
  byId("tensors").addEventListener("click", (event) => {
    const row = event.target.closest("tr[data-card]");
    if (row && !event.target.closest("a") && getSelection().isCollapsed) location.hash = addressOf(row.dataset.card);
  });
}
