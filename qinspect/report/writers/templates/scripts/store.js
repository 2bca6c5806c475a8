// The data that html_data.py puts in the page: the index of all tensors, and their cards. A tensor is its card's number.

let index;
let cardNamed;
const packs = new Map();

function unpack(id) {
  const text = atob(byId(id).textContent);
  const bytes = new Uint8Array(text.length);
  for (let at = 0; at < text.length; at++) bytes[at] = text.charCodeAt(at);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"))).json();
}

async function loadIndex() {
  index = await unpack("index");
  cardNamed = new Map(index.names.map((name, card) => [name, card]).reverse());
}

async function loadCard(card) {
  const pack = Math.floor(card / index.cardsInAPack);
  if (!packs.has(pack)) packs.set(pack, unpack(`pack-${pack}`));
  return (await packs.get(pack))[card % index.cardsInAPack];
}

const titleOf = (card) => index.labels[card] || index.names[card];

const findingsOn = (card) => index.findingsOn[card].map((number) => index.findings[number]);

// A link within the page. Slashes and colons stay, so that a name can be read in it.
const address = (parts) => `#${new URLSearchParams(parts)}`.replace(/%2F|%3A/g, decodeURIComponent);

const addressOf = (card) => address({ tensor: index.names[card] });

// The name in pieces, so that a line breaks after a slash and not within a word.
const breakable = (name) => name.split(/(?<=\/)/).flatMap((piece) => [piece, element("wbr", {})]);

// A link to the tensor by its title. For a weight that goes by its layer, the file's name follows.
function namesOf(card) {
  return [
    element("a", { class: "name", href: addressOf(card) }, breakable(titleOf(card))),
    index.labels[card] && " ",
    index.labels[card] && element("span", { class: "name alias" }, index.names[card]),
  ];
}
