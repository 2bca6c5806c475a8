// Draws each kind of mark in chart.py. `frame.x` and `frame.y` turn a place on an axis into pixels.

const SHAPES = {
  circle: (r) => `m${-r},0a${r},${r} 0 1 0 ${2 * r},0a${r},${r} 0 1 0 ${-2 * r},0z`,
  square: (r) => `m${-0.85 * r},${-0.85 * r}h${1.7 * r}v${1.7 * r}h${-1.7 * r}z`,
  triangle: (r) => `m0,${-1.2 * r}l${1.1 * r},${2 * r}h${-2.2 * r}z`,
  diamond: (r) => `m0,${-1.3 * r}l${1.3 * r},${1.3 * r}l${-1.3 * r},${1.3 * r}l${-1.3 * r},${-1.3 * r}z`,
  cross: (r) => `m${-r},${-r}l${2 * r},${2 * r}m0,${-2 * r}l${-2 * r},${2 * r}`,
};

function path(d, fill, outline, attributes = {}) {
  const colour = (ink) => (ink ? `var(--${ink})` : "none");
  return drawing("path", { d, style: `fill: ${colour(fill)}; stroke: ${colour(outline)}`, ...attributes });
}

// All the dots of a mark are one path, since a model may have tens of thousands.
function shapes(mark, centres, radius) {
  const outline = SHAPES[mark.shape](radius);
  const d = [...new Set(centres)].map((centre) => `M${centre}${outline}`).join("");
  if (mark.shape === "cross") {
    const halo = path(d, null, "card", { "stroke-width": 4.5, "stroke-linecap": "round" }); // it may lie on any colour
    return drawing("g", {}, halo, path(d, null, mark.ink, { "stroke-width": 2 }));
  }
  return mark.isRing ? path(d, null, mark.ink, { "stroke-width": 1.5 }) : path(d, mark.ink, null);
}

const MARKS = {
  steps(mark, { x, y }) {
    const corners = (heights) => heights.flatMap((height, bar) => [0, 1].map((side) => [x(mark.x[bar + side]), y(height)]));
    const bottoms = corners(mark.bottoms ?? mark.tops.map(() => 0)).reverse();
    return [path(`M${[...corners(mark.tops), ...bottoms].join("L")}z`, mark.fill, mark.outline, { "stroke-width": 0.9 })];
  },

  dots(mark, { x, y, pixels }) {
    const centres = mark.y.map((height, dot) => (height < 0 ? null : `${x(mark.x[dot])},${y(height)}`));
    const radius = mark.isRing ? 5 : Math.max(1.6, Math.min(3.4, pixels / centres.length / 1.5));
    const drawn = [shapes(mark, centres.filter(Boolean), radius)];
    if (mark.isJoined) {
      const steps = centres.map((centre, dot) => (centre ? `${centres[dot - 1] ? "L" : "M"}${centre}` : ""));
      drawn.push(path(steps.join(""), null, mark.ink, { "stroke-width": 1.4, "stroke-linejoin": "round" }));
    }
    return drawn;
  },

  tiles(mark, frame) {
    const width = (mark.width * frame.pixels) / frame.chart.x.size;
    const height = frame.y(0) - frame.y(mark.height);
    const gap = Math.min(width, height) > 5 ? 1 : 0;
    const byColour = new Map();
    mark.colours.forEach((colour, tile) => {
      const corner = `${frame.x(mark.x[tile]) - width / 2},${frame.y(mark.y[tile]) - height / 2}`;
      byColour.set(colour, `${byColour.get(colour) ?? ""}M${corner}h${width - gap}v${height - gap}h${gap - width}z`);
    });
    return [...byColour].map(([fill, d]) => drawing("path", { d, fill }));
  },

  level(mark, { x, y, chart }) {
    return [path(`M${x(0)},${y(mark.y[0])}H${x(chart.x.size)}`, null, "muted", { "stroke-dasharray": "5 4" })];
  },

  limit(mark, { x, y, chart }) {
    const line = `M${x(mark.x[0])},${y(0)}V${y(chart.y.size)}`;
    return [
      path(`${line}H${x(mark.x[1])}V${y(0)}z`, "error", null, { opacity: 0.1 }),
      path(line, null, "error", { "stroke-dasharray": "4 3" }),
    ];
  },
};

// A small picture of the mark, for the legend.
function swatch(mark) {
  const pictures = {
    steps: () => path("M1,2h12v9h-12z", mark.fill, mark.outline),
    dots: () => shapes(mark, ["7,6.5"], mark.isRing ? 4 : 3.5),
    limit: () => path("M7,0v13", null, "error", { "stroke-dasharray": "4 2" }),
  };
  return drawing("svg", { width: 14, height: 13 }, pictures[mark.kind]());
}
