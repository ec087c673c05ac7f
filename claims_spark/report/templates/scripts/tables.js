// Sorting, filtering and paging of tables, which opt in with `data-sortable` and `data-rows`.

const compareText = new Intl.Collator("en", { numeric: true }).compare;

// Sorts and filters the `items` of `table`, and renders them through `source`, which has these functions:
// `renderRow(item)`, `getSortKey(item, columnIndex)`, and `createScorer(query)`, whose result maps an item to a Score.
class TableView {
  #sortedItems = null;
  #predicate = null;

  constructor(table, items, source) {
    Object.assign(this, { table, items, source, noun: table.dataset.noun });
    this.pager = new Pager(table.tBodies[0], source.renderRow, Number(table.dataset.rows ?? Infinity));
    const label = `Filter the ${this.noun}`;
    this.filter = createElement("input", { type: "search", className: "filter", placeholder: label, ariaLabel: label, autocapitalize: "off" });
    this.filter.addEventListener("input", () => this.render());
    this.pager.footer.firstChild.ariaLive = "polite";
    if (items.length > this.pager.initialCount) {
      table.before(this.filter);
      table.after(this.pager.footer);
    }
    if ("sortable" in table.dataset) [...table.tHead.rows[0].cells].forEach((heading) => this.#addSortButton(heading));
    this.render();
  }

  #addSortButton(heading) {
    const [firstOrder, secondOrder] = heading.matches(".n") ? ["descending", "ascending"] : ["ascending", "descending"];
    const button = createElement("button", {}, heading.textContent);
    heading.replaceChildren(button);
    button.addEventListener("click", () => {
      const order = heading.getAttribute("aria-sort") === firstOrder ? secondOrder : firstOrder;
      this.table.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", order);
      this.#sort(heading, order === "ascending" ? 1 : -1);
      this.render(Math.max(this.pager.visibleCount, this.pager.initialCount));
    });
  }

  // Items whose key is NaN come last in either direction. Ties keep the initial order.
  #sort(heading, sign) {
    const compare = heading.matches(".n") ? (a, b) => (a > b) - (a < b) : compareText;
    this.#sortedItems = this.items
      .map((item) => ({ item, key: this.source.getSortKey(item, heading.cellIndex) }))
      .sort((a, b) => Number.isNaN(a.key) - Number.isNaN(b.key) || sign * compare(a.key, b.key))
      .map(({ item }) => item);
  }

  setQuery(query) {
    this.filter.value = query;
    this.render();
  }

  // Restricts the table to the items that satisfy `predicate`, or to all if it is null.
  setPredicate(predicate) {
    this.#predicate = predicate;
    this.render();
  }

  // Unless a column is sorted, the best matches of the filter come first.
  render(visibleCount) {
    const query = this.filter.value.trim();
    let items = this.#sortedItems ?? (query ? this.source.searchOrder : null) ?? this.items;
    if (this.#predicate) items = items.filter(this.#predicate);
    if (query) {
      const getScore = this.source.createScorer(query);
      items = this.#sortedItems ? items.filter(getScore) : rankByScore(items, getScore);
    }
    this.pager.setItems(items, query || this.#predicate ? `matching ${this.noun}` : this.noun, visibleCount);
  }
}

// Returns the cell's `data-value`, or else its first number, or NaN for a dash.
function parseCellNumber(cell) {
  return Number(cell.dataset.value ?? cell.textContent.replaceAll(",", "").match(/-?[\d.]+/)?.[0]);
}

// Returns the TableView source of the server-rendered `rows`. A row also matches through the codes in its `data-codes`.
function createRowSource(rows, catalog, synonymsByPhrase) {
  let searchIndex;
  let codeRows;

  function createSearchEntry(row, item) {
    const otherCells = [...row.querySelectorAll("td:not(.n)")];
    const title = (row.querySelector("th a") ?? row.cells[0]).textContent;
    return { item, label: row.querySelector("th b")?.textContent, title, keywords: otherCells.map((cell) => cell.textContent).join(" ") };
  }

  return {
    renderRow: (item) => Object.assign(rows[item], { hidden: false }),
    getSortKey(item, columnIndex) {
      const cell = rows[item].cells[columnIndex];
      return cell.matches(".n") ? parseCellNumber(cell) : cell.textContent.trim();
    },
    createScorer(query) {
      searchIndex ??= new SearchIndex(rows.length, rows.map(createSearchEntry), synonymsByPhrase);
      codeRows ??= rows.map((row) => JSON.parse(row.dataset.codes ?? "[]"));
      const rowScores = searchIndex.scoreItems(query);
      const codeScores = catalog?.scoreRows(query);
      return (item) => codeRows[item].reduce((score, codeRow) => Math.max(score, codeScores[codeRow]), rowScores[item]);
    },
  };
}

// In the stacked layout the header row is hidden, so each cell displays its `data-heading`.
function stackTable(table) {
  const headings = [...(table.tHead?.rows[0].cells ?? [])].map((cell) => cell.textContent);
  for (const cell of table.querySelectorAll("td")) cell.dataset.heading = headings[cell.cellIndex] ?? "";
  table.classList.add("stacked");
}

// Any table that is too wide, as with enlarged text, is stacked. That waits a frame, since it resizes the table.
const overflowObserver = new ResizeObserver((entries) => {
  const isOverflowing = (table) => table.offsetWidth > table.parentElement.clientWidth + 1;
  const tables = entries.map(({ target }) => target).filter(isOverflowing);
  requestAnimationFrame(() => tables.forEach(stackTable));
});

function initializeTable(table, catalog, synonymsByPhrase) {
  if (table.matches(".stacked")) stackTable(table);
  else overflowObserver.observe(table);
  if (!table.matches("[data-sortable], [data-rows]")) return;
  const rows = [...table.tBodies[0].rows];
  const view = new TableView(table, [...rows.keys()], createRowSource(rows, catalog, synonymsByPhrase));
  view.filter.addEventListener("focus", () => view.source.createScorer("a"), { once: true });
}
