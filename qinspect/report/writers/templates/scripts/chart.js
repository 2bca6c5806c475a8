// Draws a chart from html_charts.py at the width that it has, so that its labels keep their size on any screen.

const PIXELS_AN_INCH = 84;
const LETTER_PIXELS = 6.4; // the width of a character in a tick's label
const frames = new WeakMap(); // for each plot on the page: its chart, and how it was last laid out

const onResize = new ResizeObserver((entries) => {
  for (const { target, contentRect } of entries) {
    if (!target.isConnected) onResize.unobserve(target);
    // Drawing changes the height, which an observer may not do in the frame that it was called in.
    else if (contentRect.width) requestAnimationFrame(() => drawChart(target));
  }
});

// The chart with its title, legend and guide. `drawCharts` draws it, once it is on the page.
function figureOf(chart) {
  const plot = element("div", { class: "plot" });
  frames.set(plot, { chart });
  onResize.observe(plot);
  const labelled = chart.marks.filter((mark) => mark.label);
  const legend = element("span", { class: "legend" }, labelled.map((mark) => element("span", {}, swatch(mark), mark.label)));
  const caption = element("figcaption", {}, element("strong", {}, chart.title), legend, chart.key && colourKey(chart.key));
  return element("figure", {}, caption, plot, element("p", { class: "guide" }, chart.guide));
}

function colourKey(key) {
  const ticks = key.ticks.map(([place, text]) => element("span", { style: `left: ${place}%` }, text));
  const ramp = element("span", { class: "ramp", style: `background: linear-gradient(to right, ${key.colours})` }, ticks);
  return element("span", { class: "colour-key" }, key.label, ramp);
}

function drawCharts(container) {
  const plots = [...container.querySelectorAll(".plot")];
  const widths = plots.map((plot) => plot.clientWidth); // all are read first, so that the page is laid out once
  plots.forEach((plot, at) => drawChart(plot, widths[at]));
}

function drawChart(plot, width = plot.clientWidth) {
  const { chart, width: drawnWidth } = frames.get(plot);
  if (!width || width === drawnWidth) return;
  const frame = frameOf(chart, width);
  frames.set(plot, frame);
  const marks = chart.marks.flatMap((mark) => MARKS[mark.kind](mark, frame));
  const attributes = { viewBox: `0 0 ${width} ${frame.height}`, role: "img", "aria-label": chart.title };
  plot.replaceChildren(drawing("svg", attributes, yAxis(frame), marks, xAxis(frame)));
}

const widestLabel = (axis) => LETTER_PIXELS * Math.max(0, ...axis.ticks.map(([, text]) => text.length));

function frameOf(chart, width) {
  const height = Math.round(chart.inches * PIXELS_AN_INCH);
  const left = widestLabel(chart.y) + (chart.y.label ? 26 : 10);
  const pixels = width - left - 10;
  const bottom = height - 36;
  const rounded = (value) => Math.round(2 * value) / 2;
  const x = (place) => rounded(left + (pixels * place) / chart.x.size);
  const y = (place) => rounded(bottom - ((bottom - 6) * place) / chart.y.size);
  return { chart, width, height, pixels, x, y };
}

// A label that would touch the one before it is left out.
function xAxis({ chart, width, height, x, y }) {
  const parts = [path(`M${x(0)},${y(0)}H${x(chart.x.size)}`, null, "axis")];
  const gap = chart.x.ticks[1] ? x(chart.x.ticks[1][0]) - x(chart.x.ticks[0][0]) : width;
  const every = Math.floor((widestLabel(chart.x) + 4) / Math.max(gap, 1)) + 1;
  chart.x.ticks.forEach(([place, text], tick) => {
    const centre = Math.min(x(place), width - (LETTER_PIXELS * text.length) / 2);
    parts.push(path(`M${x(place)},${y(0)}v4`, null, "axis"));
    if (tick % every === 0) parts.push(drawing("text", { x: centre, y: y(0) + 16, "text-anchor": "middle" }, text));
  });
  return [...parts, drawing("text", { x: x(chart.x.size / 2), y: height - 4, "text-anchor": "middle" }, chart.x.label)];
}

function yAxis({ chart, x, y }) {
  const parts = chart.y.ticks.flatMap(([place, text]) => [
    !chart.key && path(`M${x(0)},${y(place)}H${x(chart.x.size)}`, null, "rule"),
    drawing("text", { x: x(0) - 5, y: y(place) + 4, "text-anchor": "end" }, text),
  ]);
  const upright = `translate(10, ${y(chart.y.size / 2)}) rotate(-90)`;
  return [...parts, drawing("text", { transform: upright, "text-anchor": "middle" }, chart.y.label)];
}
