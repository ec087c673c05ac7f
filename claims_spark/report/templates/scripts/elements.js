// DOM helpers. Strings from the data are appended as text nodes, never parsed as markup.

const MAX_PAGE_SIZE = 500;
// Counts from 11 to 24 are all rounded to this value.
const MIN_ROUNDED_COUNT = 20;

const getById = (id) => document.getElementById(id);
const formatNumber = new Intl.NumberFormat("en").format;
const formatQuantity = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const formatRoundedCount = (count) => (count === MIN_ROUNDED_COUNT ? "11 to 24" : formatNumber(count));

// Resolves to the JSON in the script element `id`, which may be gzipped and base64-encoded.
async function readData(id) {
  const { type, textContent } = getById(id);
  if (type === "application/json") return JSON.parse(textContent);
  const binary = atob(textContent);
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index += 1) bytes[index] = binary.charCodeAt(index);
  return new Response(new Response(bytes).body.pipeThrough(new DecompressionStream("gzip"))).json();
}

function createElement(tag, properties = {}, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

const createNote = (...children) => createElement("p", { className: "small" }, ...children);

// Renders the first `initialCount` items into `container` with `renderItem`. The button in `footer` adds the others.
class Pager {
  #items = [];
  #noun = "";
  #status = createElement("span");
  #button = createElement("button");
  footer = createElement("p", { className: "small more" }, this.#status, this.#button);

  constructor(container, renderItem, initialCount) {
    Object.assign(this, { container, renderItem, initialCount });
    this.#button.addEventListener("click", () => this.#toggle());
  }

  // Replaces the items and renders up to `visibleCount` of them. `noun` names them in the footer.
  setItems(items, noun, visibleCount = this.initialCount) {
    this.#items = items;
    this.#noun = noun;
    this.container.replaceChildren();
    this.#appendItems(visibleCount);
  }

  get visibleCount() {
    return this.container.childElementCount;
  }

  #appendItems(count) {
    const elements = this.#items.slice(this.visibleCount, this.visibleCount + count).map((item) => this.renderItem(item));
    this.container.append(...elements);
    const remainingCount = this.#items.length - this.visibleCount;
    const expandLabel = remainingCount > MAX_PAGE_SIZE ? `Show ${MAX_PAGE_SIZE} more` : "Show all";
    this.#status.textContent = `Showing ${formatNumber(this.visibleCount)} of ${formatNumber(this.#items.length)} ${this.#noun}.`;
    this.#button.textContent = remainingCount ? expandLabel : "Show fewer";
    this.#button.hidden = this.#items.length <= this.initialCount;
    return elements;
  }

  #toggle() {
    if (this.visibleCount < this.#items.length) {
      const [firstAdded] = this.#appendItems(MAX_PAGE_SIZE);
      firstAdded.querySelector("a")?.focus({ preventScroll: true });
    } else {
      this.setItems(this.#items, this.#noun);
      this.#button.scrollIntoView({ block: "nearest" });
    }
  }
}

// Returns a paged list of `items`. `renderContent` returns the children of an item's element.
function createPagedList({ id, noun, items, renderContent, initialCount }) {
  const list = createElement("ul", { id, className: "codes" });
  const pager = new Pager(list, (item) => createElement("li", {}, renderContent(item)), initialCount);
  pager.setItems(items, noun);
  pager.footer.hidden = items.length <= initialCount;
  return createElement("div", {}, list, pager.footer);
}
