// Pans and zooms the map by mouse, touch and keyboard. The wheel and a vertical swipe still scroll the page.

const MAX_TAP_PIXELS = 6;
const KEY_STEP_PIXELS = 60;
const ZOOM_STEP = 1.6;

const getEventPixel = (event) => [event.offsetX, event.offsetY];
const computeDistance = ([x, y], [otherX, otherY]) => Math.hypot(x - otherX, y - otherY);

function addPointerListeners(map, onSelect, onHover) {
  const { canvas } = map;
  const pixelByPointer = new Map();
  let draggedPixels = 0;
  let isMapGesture = false;
  let startPixel;

  canvas.addEventListener("pointerdown", (event) => {
    canvas.setPointerCapture(event.pointerId);
    startPixel = getEventPixel(event);
    pixelByPointer.set(event.pointerId, startPixel);
    isMapGesture = pixelByPointer.size > 1;
    draggedPixels = isMapGesture ? Infinity : 0;
  });
  canvas.addEventListener("pointermove", (event) => {
    const previous = pixelByPointer.get(event.pointerId);
    const current = getEventPixel(event);
    if (!previous) {
      onHover(map.findRowsAt(current));
      return;
    }
    const other = [...pixelByPointer.values()].find((pixel) => pixel !== previous);
    pixelByPointer.set(event.pointerId, current);
    draggedPixels += computeDistance(previous, current);
    const [horizontalPixels, verticalPixels] = current.map((value, axis) => Math.abs(value - startPixel[axis]));
    isMapGesture ||= horizontalPixels > Math.max(verticalPixels, MAX_TAP_PIXELS);
    if (other) map.zoomBy(computeDistance(current, other) / (computeDistance(previous, other) || 1), other);
    else map.panBy(current[0] - previous[0], current[1] - previous[1]);
  });
  canvas.addEventListener("pointerup", (event) => {
    const wasPressed = pixelByPointer.delete(event.pointerId);
    if (wasPressed && draggedPixels <= MAX_TAP_PIXELS) onSelect(map.findRowsAt(getEventPixel(event)));
  });
  canvas.addEventListener("pointercancel", (event) => pixelByPointer.delete(event.pointerId));
  // Chromium would end a pinch or a horizontal swipe with a fling, which moves nothing but suppresses the next tap's click.
  canvas.addEventListener("touchmove", (event) => {
    if (isMapGesture && event.cancelable) event.preventDefault();
  });
  // A trackpad reports a pinch as a wheel event with `ctrlKey`.
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    map.zoomBy(Math.exp(-event.deltaY / 200), getEventPixel(event));
  });
}

// `onSelect` and `onHover` receive the rows at a pixel, best match first.
function addGestureListeners(map, onSelect, onHover) {
  addPointerListeners(map, onSelect, onHover);
  const actionByKey = {
    ArrowLeft: () => map.panBy(KEY_STEP_PIXELS, 0),
    ArrowRight: () => map.panBy(-KEY_STEP_PIXELS, 0),
    ArrowUp: () => map.panBy(0, KEY_STEP_PIXELS),
    ArrowDown: () => map.panBy(0, -KEY_STEP_PIXELS),
    "+": () => map.zoomBy(ZOOM_STEP),
    "=": () => map.zoomBy(ZOOM_STEP),
    "-": () => map.zoomBy(1 / ZOOM_STEP),
    Enter: () => onSelect(map.findRowsAt(map.centerPixel, Infinity).slice(0, 1)),
  };
  map.canvas.addEventListener("keydown", (event) => {
    if (!actionByKey[event.key] || event.altKey || event.ctrlKey || event.metaKey) return;
    event.preventDefault();
    actionByKey[event.key]();
  });
  getById("zoom-in").addEventListener("click", actionByKey["+"]);
  getById("zoom-out").addEventListener("click", actionByKey["-"]);
  getById("zoom-reset").addEventListener("click", () => map.resetView());
}
