// A tensor's card, with its findings, figures and charts, and the viewer that shows one over the page.

let viewed = null; // the card in the viewer, and its graph

function cardParts(card, { facts, gap, charts }) {
  const fact = ([label, text, severity]) => element("div", { class: severity }, element("dt", {}, label), element("dd", {}, text));
  return [
    element("h3", {}, namesOf(card)),
    ...findingsOn(card).map((finding) => findingOf(finding, card)),
    element("div", { class: "plots" }, charts.map(figureOf)),
    element("dl", { class: "facts" }, facts.map(fact)),
    element("p", { class: "muted" }, gap),
  ];
}

const withCode = (pieces) => pieces.map((piece, at) => (at % 2 ? element("code", {}, piece) : piece));

// A finding's message is about its first tensor, so on any other the card says which that is.
function findingOf(finding, card) {
  const first = cardNamed.get(finding.first);
  const firstName = first === undefined ? element("span", { class: "name" }, finding.first) : namesOf(first)[0];
  return element(
    "div",
    { class: `finding edged ${finding.severity}` },
    element("p", {}, element("span", { class: "badge" }, finding.badge), " ", element("strong", {}, finding.rule)),
    element("p", {}, first !== card && ["The same as at ", firstName, ": "], finding.message),
    element("p", {}, element("strong", {}, "What to do: "), withCode(finding.help)),
  );
}

async function fillCard(article) {
  const card = Number(article.dataset.card);
  article.replaceChildren(...cardParts(card, await loadCard(card)));
}

async function openViewer(name) {
  const card = cardNamed.get(name);
  const content = card === undefined ? null : await loadCard(card);
  if (name !== addressedTensor()) return; // the reader went on while it was unpacked
  const parts = content ? cardParts(card, content) : [element("h3", {}, `This report has no tensor named ${name}`)];
  if (content?.graph) parts.splice(1, 0, graphOf(content.graph));
  viewed = { card, graph: content?.graph };
  byId("viewed").replaceChildren(...parts);
  const row = rows.indexOf(card);
  for (const [id, other] of [["previous", rows[row - 1]], ["next", rows[row + 1]]]) {
    if (row < 0 || other === undefined) byId(id).removeAttribute("href");
    else byId(id).href = addressOf(other);
  }
  const viewer = byId("viewer");
  if (!viewer.open) viewer.showModal();
  viewer.focus();
  viewer.scrollTop = 0;
  drawCharts(viewer);
}

function closeViewer() {
  viewed = null;
  byId("viewer").close();
}

function onViewerKey(event) {
  if (!viewed || event.altKey || event.ctrlKey || event.metaKey) return;
  const next = walk(event.key, viewed.card, viewed.graph);
  const target = next === undefined ? byId({ j: "next", k: "previous" }[event.key])?.hash : addressOf(next);
  if (!target) return;
  event.preventDefault();
  location.hash = target;
}
