// Readies the page for paper, where nothing can be clicked or scrolled, and puts it back afterwards.

const PRINTED_ROWS = 2000; // about 50 pages
const PRINTED_PIXELS = { wide: 690, small: 222 }; // of a chart on A4. A page cannot measure itself before it is printed.

function watchPrinting() {
  let rowsOnScreen;
  let opened = [];
  window.addEventListener("beforeprint", () => {
    rowsOnScreen = Math.max(shownRows(), FIRST_ROWS);
    showRows(Math.max(rowsOnScreen, PRINTED_ROWS));
    opened = [...document.querySelectorAll("header details:not([open]), details.printed:not([open])")];
    for (const details of opened) details.open = true;
    for (const plot of document.querySelectorAll(".plot")) {
      drawChart(plot, plot.closest(".plots") ? PRINTED_PIXELS.small : PRINTED_PIXELS.wide);
    }
  });
  window.addEventListener("afterprint", () => {
    showRows(rowsOnScreen);
    for (const details of opened) details.open = false;
    drawCharts(document);
  });
}
