// Starts the page.

async function start() {
  await loadIndex();
  for (const place of document.querySelectorAll("[data-chart]")) place.append(figureOf(index.charts[place.dataset.chart]));
  await Promise.all([...document.querySelectorAll("article[data-card]")].map(fillCard));
  drawCharts(document);
  watchPointer();
  watchTable();
  watchAddress();
  watchPrinting();
  await followAddress();
  document.body.ariaBusy = null;
}

start();
