// The graph around a tensor: what it is computed from, and what is computed from it.

function graphOf({ middle, producers, consumers }) {
  const boxes = (side, steps) => [
    ...side.nodes.filter((node) => node.steps === steps).map(boxOf),
    steps === 1 && side.more && element("small", {}, side.more),
  ];
  const here = boxOf(middle);
  here.ariaCurrent = "true";
  const ranks = [boxes(producers, 2), boxes(producers, 1), [here], boxes(consumers, 1), boxes(consumers, 2)];
  const wires = drawing("svg", { "aria-hidden": "true" });
  const graph = element("div", { class: "graph" }, wires, ranks.map((rank) => element("div", {}, rank)));
  const links = [
    ...producers.nodes.map((node) => [node.card, node.via]),
    ...consumers.nodes.map((node) => [node.via, node.card]),
  ];
  new ResizeObserver(() => wires.replaceChildren(...links.map((ends) => wire(graph, ends)))).observe(graph);
  return graph;
}

function boxOf({ card, kind, error }) {
  return element(
    "a",
    { href: addressOf(card), class: index.severities[card] ?? "", title: index.names[card], "data-node": card },
    element("small", {}, kind, " ", element("span", { class: "word" }, index.severities[card])),
    element("span", { class: "name" }, breakable(titleOf(card))),
    element("small", { class: "edge-error" }, error),
  );
}

// An arrow from one box to another. The graph runs to the right or, on a narrow screen, downwards.
function wire(graph, cards) {
  const [from, to] = cards.map((card) => graph.querySelector(`[data-node="${card}"]`));
  if (getComputedStyle(graph).flexDirection === "column") {
    const [start, end] = [from, to].map((box) => box.offsetLeft + box.offsetWidth / 2);
    const top = from.offsetTop + from.offsetHeight;
    const bend = to.offsetTop - 14;
    return path(`M${start},${top}C${start},${bend} ${end},${bend} ${end},${to.offsetTop}m-4,-6l4,6l4,-6`, null, "axis");
  }
  const [start, end] = [from, to].map((box) => box.offsetTop + box.offsetHeight / 2);
  const left = from.offsetLeft + from.offsetWidth;
  const bend = (left + to.offsetLeft) / 2 - 3;
  return path(`M${left},${start}C${bend},${start} ${bend},${end} ${to.offsetLeft - 6},${end}h6m-6,-4l6,4l-6,4`, null, "axis");
}

// The tensors that the last step could have led to. The up and down keys go round them.
let branches = [];

// The tensor that an arrow key leads to from this one, if any.
function walk(key, card, graph) {
  const side = { ArrowLeft: graph?.producers, ArrowRight: graph?.consumers }[key];
  if (side?.nodes.length) {
    branches = side.nodes.filter((node) => node.steps === 1).map((node) => node.card);
    return branches[0];
  }
  const turn = { ArrowUp: -1, ArrowDown: 1 }[key];
  if (!turn || branches.length < 2 || !branches.includes(card)) return undefined;
  return branches.at((branches.indexOf(card) + turn) % branches.length);
}
