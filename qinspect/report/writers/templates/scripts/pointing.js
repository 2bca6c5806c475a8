// Says which tensor a chart's point is, and opens it on a click.

const REACH_PIXELS = 20; // about a fingertip

// The point nearest to the pointer, if one is within reach.
function pointAt(event) {
  const plot = event.target.closest?.(".plot");
  if (!plot) return null;
  const frame = frames.get(plot);
  const box = plot.getBoundingClientRect();
  let nearest = null;
  for (const mark of frame.chart.marks) {
    const reach = mark.kind === "tiles" ? Math.max(REACH_PIXELS, (mark.width * frame.pixels) / frame.chart.x.size / 2) : REACH_PIXELS;
    mark.notes?.forEach((note, at) => {
      const left = box.left + frame.x(mark.x[at]);
      const top = box.top + frame.y(mark.y[at]);
      const distance = Math.hypot(left - event.clientX, top - event.clientY);
      const isNearer = distance < Math.min(reach, nearest?.distance ?? reach);
      if (isNearer && mark.y[at] >= 0) nearest = { distance, left, top, note, card: mark.cards[at] };
    });
  }
  return nearest;
}

function showTip(event) {
  const point = pointAt(event);
  const tip = byId("tip");
  const isTensor = point?.card !== undefined;
  tip.hidden = !point;
  event.target.closest?.(".plot")?.classList.toggle("leads", isTensor);
  if (!point) return;
  const text = element("div", {}, isTensor && namesOf(point.card), element("div", {}, point.note));
  tip.replaceChildren(text);
  tip.style.translate = `${point.left}px ${point.top}px`;
  const room = document.documentElement.clientWidth - point.left - text.offsetWidth - 8;
  text.style.left = `${Math.max(Math.min(-text.offsetWidth / 2, room), 8 - point.left)}px`;
}

function watchPointer() {
  const hideTip = () => (byId("tip").hidden = true);
  document.addEventListener("pointermove", showTip);
  document.addEventListener("scroll", hideTip);
  document.addEventListener("click", (event) => {
    const card = pointAt(event)?.card;
    if (card === undefined) return;
    hideTip();
    location.hash = addressOf(card);
  });
}
