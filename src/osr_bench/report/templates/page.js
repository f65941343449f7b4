"use strict";

// Names come from users, so they only ever enter the page as text nodes.
function populateNode(node, attributes = {}, ...children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const createHtml = (tag, ...content) => populateNode(document.createElement(tag), ...content);
const createSvg = (tag, ...content) => populateNode(document.createElementNS("http://www.w3.org/2000/svg", tag), ...content);

// Numbers sort with the highest first, text from A; cells without a number stay last either way.
function sortBy(heading) {
  const body = heading.closest("table").tBodies[0];
  const numeric = heading.classList.contains("n");
  const previous = heading.getAttribute("aria-sort");
  const descending = previous ? previous === "ascending" : numeric;
  for (const other of heading.parentNode.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");
  const sign = descending ? -1 : 1;
  const compare = (...rows) => {
    const [a, b] = rows.map((row) => row.cells[heading.cellIndex]);
    if (!numeric) return sign * a.textContent.localeCompare(b.textContent, "en", { numeric: true });
    const [x, y] = [a, b].map((cell) => Number(cell.dataset.value));
    return isNaN(x) - isNaN(y) || sign * (x - y) || 0;
  };
  body.append(...[...body.rows].sort(compare));
}

const BOX = { width: 400, height: 300, left: 50, right: 390, top: 8, bottom: 256 };

function getLineAttributes(line) {
  const dashes = line.dashes.map((length) => 2 * length).join(" ");
  return { fill: "none", stroke: line.color, "stroke-width": 2, "stroke-dasharray": dashes || "none" };
}

const createSwatch = (line) => createSvg("svg", { class: "swatch" }, createSvg("path", { d: "M0 4H30", ...getLineAttributes(line) }));

function drawAxes(panel, x, y, chart) {
  const createGridLine = (d) => createSvg("path", { d, stroke: "#e4e4e4" });
  const middle = (BOX.left + BOX.right) / 2;
  const parts = [
    createSvg("text", { x: middle, y: BOX.height - 10 }, "False positive rate (FPR)"),
    createSvg("text", { transform: `translate(13 ${y(chart.max_ccr / 2)}) rotate(-90)` }, "Correct classification rate (CCR)"),
  ];
  const powers = [0, 1, 2, 3, 4, 5, 6, 7].filter((power) => 10 ** -power >= chart.min_fpr * 0.999);
  const labels = chart.is_log ? powers.map((power) => (10 ** -power).toFixed(power)) : ["0", "0.2", "0.4", "0.6", "0.8", "1"];
  for (const label of labels) {
    const position = x(Number(label));
    parts.push(createGridLine(`M${position} ${BOX.top}V${BOX.bottom}`));
    parts.push(createSvg("text", { x: position, y: BOX.bottom + 17 }, label));
  }
  const steps = chart.max_ccr > 0.2 ? 10 : 50;
  for (let tick = 0; tick / steps <= chart.max_ccr; tick++) {
    const position = y(tick / steps);
    parts.push(createGridLine(`M${BOX.left} ${position}H${BOX.right}`));
    parts.push(createSvg("text", { class: "end", x: BOX.left - 6, y: position + 4 }, (tick / steps).toFixed(steps > 10 ? 2 : 1)));
  }
  return [...parts, createSvg("path", { d: `M${BOX.left} ${BOX.top}V${BOX.bottom}H${BOX.right}`, fill: "none", stroke: "#000" })];
}

function showReadings(tooltip, readings, event) {
  const row = (tag, first, ...numbers) =>
    createHtml("tr", {}, createHtml(tag, {}, ...first), ...numbers.map((text) => createHtml(tag, { class: "n" }, text)));
  const rows = readings.map(({ line, trace, index }) =>
    row("td", [createSwatch(line), line.label], trace.fpr[index].toPrecision(3), trace.ccr[index].toFixed(4), `${trace.threshold[index]} (${trace.score})`));
  tooltip.replaceChildren(createHtml("table", {}, row("th", [], "FPR", "CCR", "Threshold"), ...rows));
  tooltip.hidden = !readings.length;
  const { offsetWidth: width, offsetHeight: height } = tooltip;
  const left = event.clientX + width + 40 < innerWidth ? event.clientX + 18 : event.clientX - width - 18;
  tooltip.style.left = `${Math.max(0, left)}px`;
  tooltip.style.top = `${Math.max(0, Math.min(event.clientY + 18, innerHeight - height))}px`;
}

function drawPanel(chart, panel, tooltip) {
  const decades = -Math.log10(chart.min_fpr);
  const x = (fpr) => BOX.right + (BOX.right - BOX.left) * (chart.is_log ? Math.log10(fpr) / decades : fpr - 1);
  const y = (ccr) => BOX.bottom - ((BOX.bottom - BOX.top) * ccr) / chart.max_ccr;
  const steps = (fprs, ccrs) => ccrs.flatMap((ccr, index) => [fprs[index], fprs[index + 1] ?? 1].map((fpr) => `${x(fpr)},${y(ccr)}`));
  const shown = chart.lines.filter((line) => !line.hidden && line.traces[panel]);
  const curves = shown.flatMap((line) => {
    const { fpr, ccr, low = [], high = [] } = line.traces[panel];
    const band = shown.length > chart.max_band_count ? "" : [...steps(fpr, low), ...steps(fpr, high).reverse()].join(" ");
    return [
      createSvg("polygon", { points: band, fill: line.color, opacity: 0.15 }),
      createSvg("polyline", { points: steps(fpr, ccr).join(" "), ...getLineAttributes(line) }),
    ];
  });
  const cursor = createSvg("g");
  const attributes = { viewBox: `0 0 ${BOX.width} ${BOX.height}`, role: "img", "aria-label": panel };
  const plot = createSvg("svg", attributes, ...drawAxes(panel, x, y, chart), ...curves, cursor);

  plot.addEventListener("pointermove", (event) => {
    const pointer = new DOMPoint(event.clientX, event.clientY).matrixTransform(plot.getScreenCTM().inverse());
    const readings = shown
      .map((line) => {
        const trace = line.traces[panel];
        return { line, trace, index: trace.fpr.findLastIndex((fpr) => x(fpr) <= Math.max(pointer.x, BOX.left) + 0.01) };
      })
      .filter(({ index }) => index >= 0)
      .sort((a, b) => b.trace.ccr[b.index] - a.trace.ccr[a.index]);
    const dot = ({ line, trace, index }) => createSvg("circle", { cx: x(trace.fpr[index]), cy: y(trace.ccr[index]), r: 4, fill: line.color });
    cursor.replaceChildren(...readings.map(dot));
    showReadings(tooltip, readings, event);
  });
  plot.addEventListener("pointerleave", () => {
    cursor.replaceChildren();
    tooltip.hidden = true;
  });
  return createHtml("div", {}, createHtml("h4", {}, panel), plot);
}

function drawChart(container) {
  const chart = JSON.parse(container.firstElementChild.textContent);
  const tooltip = createHtml("div", { class: "tooltip", hidden: "" });
  const panels = createHtml("div", { class: "panels" });
  const redraw = () => panels.replaceChildren(...chart.panels.map((panel) => drawPanel(chart, panel, tooltip)));
  const buttons = chart.lines.map((line) => {
    const button = createHtml("button", { "aria-pressed": true }, createSwatch(line), line.label);
    button.addEventListener("click", () => {
      line.hidden = !line.hidden;
      button.setAttribute("aria-pressed", !line.hidden);
      redraw();
    });
    return button;
  });
  container.append(panels, createHtml("div", { class: "legend" }, ...buttons), tooltip);
  redraw();
}

// Use the first layout at which a table fits: plain, with each spread below its mean, or each row as a grid.
function fitTables() {
  let boxes = [...document.querySelectorAll(".scroll")];
  for (const layout of ["plain", "stacked", "grid"]) {
    // All writes precede all reads, so the browser lays out the page only once for each layout.
    for (const box of boxes) if (layout !== "grid" || !box.matches(".long")) box.dataset.layout = layout;
    boxes = boxes.filter((box) => box.scrollWidth > box.clientWidth);
  }
}

fitTables();
addEventListener("resize", fitTables);
for (const heading of document.querySelectorAll("th[scope=col]")) heading.addEventListener("click", () => sortBy(heading));
for (const row of document.querySelectorAll("tr.chosen")) {
  const box = row.closest(".scroll");
  box.scrollTop = row.offsetTop - box.clientHeight / 2;
}
document.querySelectorAll(".chart").forEach(drawChart);
