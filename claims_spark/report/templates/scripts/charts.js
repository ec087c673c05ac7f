// Draws each `.chart` with plotly.js when it first becomes visible. The library is evaluated only then, or for printing.
// plotly.js interprets markup in its labels, so it gets only numbers and dates; names are displayed as HTML text.

const MAX_MARKED_POINTS = 24;
const MAX_DATE_TICKS = 4;
const TICK_FORMATS = { percent: ".2~p", amount: ",.3~r", ratio: ".2~f", integer: "d", date: "%b<br>%Y" };
const VALUE_FORMATTERS = {
  percent: new Intl.NumberFormat("en", { style: "percent", maximumSignificantDigits: 2 }).format,
  amount: new Intl.NumberFormat("en").format,
  ratio: String,
  integer: String,
  date: (isoDate) => new Date(isoDate).toLocaleDateString("en-GB", { dateStyle: "long", timeZone: "UTC" }),
};
const INDEX_STEPS = { ArrowLeft: -1, ArrowRight: 1, Home: -Infinity, End: Infinity };

const libraryTemplate = document.getElementById("chart-library");
const getColor = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`);

async function decompressLibrary() {
  const binary = atob(libraryTemplate.dataset.source.split(",")[1]);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).text();
}

function buildTrace(chart, { role, x, y }) {
  const color = getColor(`chart-${role}`);
  const trace = { type: chart.type, x, y, hoverinfo: "none", marker: { color } };
  if (chart.type === "bar") return trace;
  const line = { color, width: 2.5, dash: role === "baseline" ? "dash" : "solid" };
  return { ...trace, line, mode: x.length > MAX_MARKED_POINTS ? "lines" : "lines+markers" };
}

function buildAxis({ format }, values) {
  const axis = { tickformat: TICK_FORMATS[format], fixedrange: true, automargin: true, nticks: 6, tickangle: 0, gridcolor: getColor("line"), zerolinecolor: getColor("soft") };
  if (format === "integer") return { ...axis, dtick: 1 };
  if (format !== "date") return { ...axis, rangemode: "tozero" };
  // Automatic ticks would repeat a month, or label a month's last day with the next month.
  const tickStep = Math.ceil(values.length / MAX_DATE_TICKS);
  return { ...axis, type: "date", tickvals: values.filter((_, index) => (values.length - 1 - index) % tickStep === 0) };
}

function buildReferenceLines(chart) {
  const shape = { type: "line", layer: "below", line: { color: getColor("chart-reference"), width: 1.5, dash: "dot" } };
  if (chart.reference === "one") return [{ ...shape, xref: "paper", x0: 0, x1: 1, y0: 1, y1: 1 }];
  if (chart.reference !== "diagonal") return [];
  const maxX = Math.max(...chart.series.flatMap((series) => series.x));
  return [{ ...shape, x0: 0, y0: 0, x1: maxX, y1: maxX }];
}

function findNearestIndex(values, target) {
  if (values.includes(target)) return values.lastIndexOf(target);
  const distances = values.map((value) => Math.abs(value - target));
  return distances.indexOf(Math.min(...distances));
}

// Each series has its own shareable points, so one that has none at `x` gives its nearest.
function describeValues(chart, x) {
  const [formatX, formatY] = [chart.x, chart.y].map((axis) => VALUE_FORMATTERS[axis.format]);
  const values = chart.series.map((series) => {
    const index = findNearestIndex(series.x, x);
    const position = series.x[index] === x ? "" : ` (at ${formatX(series.x[index])})`;
    return `${series.name}: ${formatY(series.y[index])}${position}`;
  });
  return [`${chart.x.label}: ${formatX(x)}`, ...values].join("\n");
}

function drawChart(figure) {
  const chart = JSON.parse(figure.dataset.chart);
  const plot = figure.querySelector(".plot");
  const xValues = [...new Set(chart.series[0].x)].sort((a, b) => (a < b ? -1 : 1));
  const referenceLines = buildReferenceLines(chart);
  const { fontFamily, fontSize } = getComputedStyle(figure.querySelector("small"));
  const layout = {
    xaxis: buildAxis(chart.x, xValues),
    yaxis: buildAxis(chart.y),
    shapes: referenceLines,
    font: { family: fontFamily, size: parseFloat(fontSize), color: getColor("soft") },
    margin: { t: 8, r: 20, b: 8, l: 8, pad: 4 },
    showlegend: false,
    dragmode: false,
    hovermode: "x",
    hoverdistance: -1,
  };
  Plotly.newPlot(plot, chart.series.map((series) => buildTrace(chart, series)), layout, { displayModeBar: false, responsive: true });

  let selectedIndex = -1;

  function selectIndex(index) {
    if (index === selectedIndex) return;
    selectedIndex = index;
    const x = xValues[index];
    figure.querySelector(".readout").textContent = describeValues(chart, x);
    const cursor = { type: "line", yref: "paper", x0: x, x1: x, y0: 0, y1: 1, line: { color: getColor("ink"), width: 1 } };
    Plotly.relayout(plot, { shapes: [...referenceLines, cursor] });
  }

  const selectPoint = ({ points: [point] }) => selectIndex(findNearestIndex(xValues, chart.series[point.curveNumber].x[point.pointIndex]));
  plot.on("plotly_hover", selectPoint);
  plot.on("plotly_click", selectPoint);
  plot.addEventListener("keydown", (event) => {
    if (!(event.key in INDEX_STEPS)) return;
    event.preventDefault();
    selectIndex(Math.max(0, Math.min(xValues.length - 1, selectedIndex + INDEX_STEPS[event.key])));
  });
}

// The source is decompressed in advance because `beforeprint` cannot wait for a promise.
await new Promise(window.requestIdleCallback ?? setTimeout);
const librarySource = await decompressLibrary();
const pendingFigures = new Set(document.querySelectorAll(".chart"));

function drawPendingChart(figure) {
  if (!pendingFigures.delete(figure)) return;
  if (!window.Plotly) document.head.append(Object.assign(document.createElement("script"), { textContent: librarySource }));
  drawChart(figure);
}

const observer = new IntersectionObserver((changes) => {
  for (const { target, isIntersecting } of changes) if (isIntersecting) drawPendingChart(target);
});
pendingFigures.forEach((figure) => observer.observe(figure));
addEventListener("beforeprint", () => [...pendingFigures].forEach(drawPendingChart));
libraryTemplate.dataset.ready = "";
