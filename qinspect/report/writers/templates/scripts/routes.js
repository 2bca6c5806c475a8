// Keeps the page and its address in step. `#tensor=NAME` opens a card, and `#find=...` or `#block=...` filters the table.
// Each entry of the history remembers the table's view, so that Back and Forward show what was there.

const VIEW_KEYS = [...CONTROLS, "block", "op"];
let pageAddress = ""; // the latest address that opened no card

const addressParts = () => new URLSearchParams(location.hash.slice(1));

const addressedTensor = () => addressParts().get("tensor");

function rememberView(newAddress) {
  history.replaceState({ view, shown: shownRows() }, "", newAddress);
  if (addressedTensor() === null) pageAddress = location.hash;
}

async function followAddress() {
  const addressed = Object.fromEntries([...addressParts()].filter(([key]) => VIEW_KEYS.includes(key)));
  const isToTable = Object.keys(addressed).length > 0;
  const remembered = history.state;
  const wanted = remembered?.view ?? (isToTable ? addressed : (view ?? {}));
  const isFirst = view === null;
  if (JSON.stringify(wanted) !== JSON.stringify(view)) showView(wanted);
  if (remembered?.shown > shownRows()) showRows(remembered.shown);
  rememberView();
  const name = addressedTensor();
  if (name !== null) return openViewer(name);
  closeViewer();
  if (isToTable && (isFirst || !remembered)) byId("all").scrollIntoView();
  else if (isFirst) byId(location.hash.slice(1))?.scrollIntoView(); // the charts have moved it since the browser did this
}

// Leaves the viewer for the page as it was, without scrolling that.
function leaveViewer() {
  history.pushState(history.state, "", pageAddress || location.href.split("#")[0]);
  closeViewer();
}

function watchAddress() {
  const viewer = byId("viewer");
  window.addEventListener("popstate", followAddress);
  viewer.addEventListener("keydown", onViewerKey);
  viewer.addEventListener("close", () => viewed && !viewer.open && leaveViewer()); // Esc
  viewer.addEventListener("click", (event) => event.target === viewer && leaveViewer()); // the backdrop
  byId("close").addEventListener("click", leaveViewer);
}
