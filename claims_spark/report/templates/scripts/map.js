// Draws the map of codes on a canvas. Coordinates are in map units unless their name says pixels.

const MAX_ZOOM = 200;
const CODES_PER_SELECTION_VIEW = 60;
const MAX_LABELS = 40;
const LABEL_HEIGHT_PIXELS = 14;
const HIT_RADIUS_PIXELS = 14;

// Steps of the golden angle keep the hues of consecutive clusters far apart, however many clusters there are.
const getClusterColor = (cluster) => `hsl(${(cluster * 137.5) % 360} 62% ${38 + (cluster % 3) * 9}%)`;

class CodeMap {
  selectedRow = null;
  outlinedRows = [];
  labels = [];

  constructor(canvas, catalog) {
    Object.assign(this, { canvas, catalog, codes: catalog.codes, rows: catalog.rows, context: canvas.getContext("2d") });
    this.bounds = this.computeBounds(this.rows);
    this.resetView();
    new ResizeObserver(() => this.scheduleDraw()).observe(canvas);
  }

  computeBounds(rows) {
    const [[left, right], [top, bottom]] = [this.codes.x, this.codes.y].map((values) =>
      rows.reduce(([low, high], row) => [Math.min(low, values[row]), Math.max(high, values[row])], [Infinity, -Infinity]),
    );
    return { x: (left + right) / 2, y: (top + bottom) / 2, width: right - left || 1, height: bottom - top || 1 };
  }

  computeScaleToFit({ width, height }) {
    return 0.9 * Math.min(this.canvas.clientWidth / width, this.canvas.clientHeight / height);
  }

  get pixelsPerUnit() {
    return this.computeScaleToFit(this.bounds) * this.zoom;
  }

  // Returns a function that maps a row to its pixel in the current view.
  createProjection() {
    const scale = this.pixelsPerUnit;
    const left = this.canvas.clientWidth / 2 - this.x * scale;
    const top = this.canvas.clientHeight / 2 - this.y * scale;
    return (row) => [left + this.codes.x[row] * scale, top + this.codes.y[row] * scale];
  }

  setView(x, y, zoom) {
    Object.assign(this, { x, y, zoom: Math.min(Math.max(zoom, 1), MAX_ZOOM) });
    this.scheduleDraw();
  }

  resetView() {
    this.setView(this.bounds.x, this.bounds.y, 1);
  }

  get selectionZoom() {
    return Math.sqrt(this.rows.length / CODES_PER_SELECTION_VIEW);
  }

  centerOn(row) {
    this.setView(this.codes.x[row], this.codes.y[row], Math.max(this.zoom, this.selectionZoom));
  }

  fitRows(rows) {
    const bounds = this.computeBounds(rows);
    const zoom = this.computeScaleToFit(bounds) / this.computeScaleToFit(this.bounds);
    this.setView(bounds.x, bounds.y, Math.min(zoom, this.selectionZoom));
  }

  panBy(rightPixels, downPixels) {
    this.setView(this.x - rightPixels / this.pixelsPerUnit, this.y - downPixels / this.pixelsPerUnit, this.zoom);
  }

  // Zooms by `factor` about a fixed pixel, which defaults to the center.
  zoomBy(factor, [x, y] = this.centerPixel) {
    const [centerX, centerY] = this.centerPixel;
    this.panBy(centerX - x, centerY - y);
    this.setView(this.x, this.y, this.zoom * factor);
    this.panBy(x - centerX, y - centerY);
  }

  get centerPixel() {
    return [this.canvas.clientWidth / 2, this.canvas.clientHeight / 2];
  }

  // Draws a ring around `selectedRow`, which may be null, and outlines `outlinedRows`.
  setHighlight(selectedRow, outlinedRows) {
    Object.assign(this, { selectedRow, outlinedRows });
    this.scheduleDraw();
  }

  // Returns the row whose label covers a pixel, then the rows within `hitRadius` of it, nearest first.
  findRowsAt([x, y], hitRadius = HIT_RADIUS_PIXELS) {
    const getPixel = this.createProjection();
    const distances = this.rows.map(getPixel).map(([dotX, dotY]) => Math.hypot(dotX - x, dotY - y));
    const nearbyRows = this.rows.filter((row) => distances[row] <= hitRadius).sort((a, b) => distances[a] - distances[b]);
    const isOnDot = distances[nearbyRows[0]] <= this.dotRadius;
    const hitLabels = isOnDot ? [] : this.labels.filter((box) => boxesOverlap(box, { x, y, width: 0, height: 0 }));
    return [...new Set([...hitLabels.map((box) => box.row), ...nearbyRows])];
  }

  get dotRadius() {
    return Math.min(5, Math.max(1.3, (120 / Math.sqrt(this.rows.length)) * Math.sqrt(this.zoom)));
  }

  scheduleDraw() {
    cancelAnimationFrame(this.frame);
    this.frame = requestAnimationFrame(() => this.draw());
  }

  draw() {
    const { canvas, context } = this;
    const [width, height] = [canvas.clientWidth, canvas.clientHeight];
    Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
    context.scale(devicePixelRatio, devicePixelRatio);
    const pixels = this.rows.map(this.createProjection());
    const isInView = (row) => pixels[row][0] >= 0 && pixels[row][0] <= width && pixels[row][1] >= 0 && pixels[row][1] <= height;
    const radius = this.dotRadius;

    context.globalAlpha = 0.75;
    for (const [cluster, rows] of this.catalog.rowsByCluster) {
      context.fillStyle = getClusterColor(cluster);
      context.fill(createCirclePath(rows.filter(isInView).map((row) => pixels[row]), radius));
    }
    context.globalAlpha = 1;
    context.stroke(createCirclePath(this.outlinedRows.map((row) => pixels[row]), radius + 1.5));
    const selectedRows = this.selectedRow === null ? [] : [this.selectedRow];
    context.lineWidth = 2.5;
    context.stroke(createCirclePath(selectedRows.map((row) => pixels[row]), radius + 5));
    const otherRows = this.zoom > 1 ? [...this.outlinedRows, ...this.rows] : [];
    this.drawLabels([...selectedRows, ...otherRows].filter(isInView), pixels, radius + 7);
    canvas.dataset.drawnAt ??= performance.now();
  }

  // Draws the labels of the leading `rows`, skipping any that would overlap an earlier one.
  drawLabels(rows, pixels, offset) {
    const { context } = this;
    Object.assign(context, { font: "12px system-ui, sans-serif", textBaseline: "top", fillStyle: "#1c2733", strokeStyle: "#fff", lineWidth: 3 });
    this.labels = [];
    for (const row of rows.slice(0, 5 * MAX_LABELS)) {
      const text = this.catalog.getDisplayLabel(row);
      const [x, y] = [pixels[row][0] + offset, pixels[row][1] - LABEL_HEIGHT_PIXELS / 2];
      const box = { row, x, y, width: context.measureText(text).width, height: LABEL_HEIGHT_PIXELS };
      if (this.labels.length === MAX_LABELS || this.labels.some((other) => boxesOverlap(box, other))) continue;
      this.labels.push(box);
      context.strokeText(text, x, y);
      context.fillText(text, x, y);
    }
  }
}

function boxesOverlap(a, b) {
  return a.x <= b.x + b.width && b.x <= a.x + a.width && a.y <= b.y + b.height && b.y <= a.y + a.height;
}

function createCirclePath(centers, radius) {
  const path = new Path2D();
  for (const [x, y] of centers) {
    path.moveTo(x + radius, y);
    path.arc(x, y, radius, 0, 2 * Math.PI);
  }
  return path;
}
