// Which rows a view of the table has, and in what order.

const byName = new Intl.Collator("en", { numeric: true }).compare;
let searched; // for each row, the text that a filter looks in. It holds no figures, so "3" never matches an SQNR.

function searchedText(card) {
  const rules = findingsOn(card).map((finding) => finding.rule);
  return [index.names[card], index.labels[card], index.words[card], ...rules].join(" | ").toLowerCase();
}

const BEFORE_NUMBER = "s?[^a-z0-9|]*";

// Whether some row has a number right after this pattern, as `layer.3` and `layers_3` have after "layer".
function isNumbered(source) {
  const pattern = new RegExp(`${source}${BEFORE_NUMBER}\\d`);
  return searched.some((text) => pattern.test(text));
}

// A pattern for each word. A number matches only a whole number, and after a word that the model numbers, only that
// word's. So "layer 3" finds `layer.3/`, but neither `layer.31` nor `layer.1/MatMul_3`.
function patternsOf(query) {
  const sources = [];
  for (const word of query.toLowerCase().split(/\s+/).filter(Boolean)) {
    if (!/^\d+$/.test(word)) sources.push(word.replace(/\W/g, "\\$&"));
    else if (sources.length && isNumbered(sources.at(-1))) sources.push(`${sources.pop()}${BEFORE_NUMBER}${word}`);
    else sources.push(`(?<!\\d)${word}`);
  }
  return sources.map((source) => new RegExp(/\d$/.test(source) ? `${source}(?!\\d)` : source));
}

function matching(cards, query) {
  searched ??= index.roles.map((_, card) => searchedText(card));
  const patterns = patternsOf(query);
  return cards.filter((card) => patterns.every((pattern) => pattern.test(searched[card])));
}

// `sort` is a column's title, after a minus sign for descending order. What was not measured always comes last.
function sorted(cards, sort) {
  const sign = sort.startsWith("-") ? -1 : 1;
  const title = sort.replace(/^-/, "");
  if (title === "tensor") return cards.sort((a, b) => sign * byName(titleOf(a), titleOf(b)));
  const ranks = index.columns.find((column) => column.title === title)?.ranks;
  return ranks ? cards.sort((a, b) => (ranks[a] === null) - (ranks[b] === null) || sign * (ranks[a] - ranks[b])) : cards;
}

function rowsOf(view) {
  let cards = [...index.roles.keys()];
  for (const [folding, members] of Object.entries(index.groups)) {
    if (!view[folding]) continue;
    const inGroup = new Set(Object.hasOwn(members, view[folding]) ? members[view[folding]] : []);
    cards = cards.filter((card) => inGroup.has(card));
  }
  if (view.severity) cards = cards.filter((card) => index.severities[card] === view.severity);
  if (view.role) cards = cards.filter((card) => index.roles[card] === view.role);
  if (view.find) cards = matching(cards, view.find);
  return sorted(cards, view.sort ?? "");
}
