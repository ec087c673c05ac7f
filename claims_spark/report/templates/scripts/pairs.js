// The comorbidities. A pair is identified by its index, strongest first. Its code `a` is the more frequent.

const FirstCode = Object.freeze({ UNCLEAR: 0, A: 1, B: 2 });

class PairList {
  // `data` has the lists of `ComorbidityPairs.build_script_data`.
  constructor(data, catalog) {
    Object.assign(this, { data, catalog });
    this.indices = [...data.a.keys()];
    this.codedTogether = new Set(data.codedTogether);
  }

  // Returns the code of `pair` that is not `row`.
  getPartner(pair, row) {
    return this.data.a[pair] === row ? this.data.b[pair] : this.data.a[pair];
  }

  findPairs(row) {
    return this.indices.filter((pair) => this.data.a[pair] === row || this.data.b[pair] === row);
  }

  getLabels(pair) {
    return [this.data.a[pair], this.data.b[pair]].map((row) => this.catalog.getDisplayLabel(row));
  }

  // Returns the relative risk with its interval. The risk is null if it is infinite.
  formatRisk(pair) {
    const { risk, lower, upper } = this.data;
    if (risk[pair] === null) return `${formatNumber(lower[pair])} or more`;
    return `${formatNumber(risk[pair])} (${formatNumber(lower[pair])} to ${formatNumber(upper[pair] ?? Infinity)})`;
  }

  describeRisk(pair) {
    const [a, b] = this.getLabels(pair);
    if (this.data.risk[pair] === null) return `${b} never occurs without ${a}`;
    return `${b} is ${this.formatRisk(pair)} times as common in patients with ${a}`;
  }

  // Returns the order of the two codes' first records, or "" if the claims have no dates.
  describeOrder(pair) {
    if (!this.data.first) return "";
    if (this.codedTogether.has(pair)) return "usually recorded together";
    const [a, b] = this.getLabels(pair);
    if (this.data.first[pair] === FirstCode.UNCLEAR) return "no clear order";
    return `${this.data.first[pair] === FirstCode.A ? a : b} usually recorded first`;
  }
}

// Returns the table's columns, each with functions from a pair to its cell's content and to its sort key.
function definePairColumns(pairs) {
  const { data, catalog } = pairs;
  const defineCodeColumn = (rows) => ({
    render: (pair) => [catalog.createCodeLink(rows[pair], "")],
    getSortKey: (pair) => catalog.getDisplayLabel(rows[pair]),
  });
  const renderRisk = (pair) => [pairs.formatRisk(pair), ...(data.risk[pair] === null ? [createElement("small", {}, pairs.describeRisk(pair))] : [])];
  return [
    defineCodeColumn(data.a),
    defineCodeColumn(data.b),
    { render: renderRisk, getSortKey: (pair) => data.risk[pair] ?? Infinity },
    { render: (pair) => [formatRoundedCount(data.patients[pair])], getSortKey: (pair) => data.patients[pair] },
    { render: (pair) => [pairs.describeOrder(pair)], getSortKey: (pair) => pairs.describeOrder(pair) },
  ];
}

function createPairSource(table, pairs) {
  const { data, catalog } = pairs;
  const columns = definePairColumns(pairs);
  const headings = [...table.tHead.rows[0].cells];

  function renderCell(pair, heading) {
    const index = heading.cellIndex;
    const properties = index ? { className: index === 1 ? "wide" : heading.className } : { scope: "row" };
    const cell = createElement(index ? "td" : "th", properties, ...columns[index].render(pair));
    cell.dataset.heading = heading.textContent;
    return cell;
  }

  return {
    searchOrder: pairs.indices,
    renderRow: (pair) => createElement("tr", {}, ...headings.map((heading) => renderCell(pair, heading))),
    getSortKey: (pair, columnIndex) => columns[columnIndex].getSortKey(pair),
    createScorer(query) {
      const scores = catalog.scoreRows(query);
      return (pair) => Math.max(scores[data.a[pair]], scores[data.b[pair]]);
    },
  };
}

// Returns a menu that restricts `view` to one combination of code types, or null if the pairs have only one.
function createTypeMenu(view, { data, indices, catalog }) {
  const { type, typeNames } = catalog.codes;
  const getTypeMask = (pair) => (1 << type[data.a[pair]]) | (1 << type[data.b[pair]]);
  const masks = typeNames.length > 1 ? [...new Set(indices.map(getTypeMask))].sort((a, b) => a - b) : [];
  if (masks.length < 2) return null;
  const options = masks.map((mask) => {
    const names = typeNames.filter((_, index) => mask & (1 << index));
    return new Option(`A ${names[0]} and a ${names.at(-1)}`, mask);
  });
  const menu = createElement("select", { id: "pair-types", className: "filter", ariaLabel: "Types of code" }, new Option("All types of code", ""), ...options);
  menu.addEventListener("change", () => {
    const mask = Number(menu.value);
    view.setPredicate(mask ? (pair) => getTypeMask(pair) === mask : null);
  });
  return menu;
}

// Returns the router's view, which filters the table by the `pairs` parameter.
function initializePairTable(table, pairs) {
  const featured = new Set(pairs.data.featured);
  const items = [...featured, ...pairs.indices.filter((pair) => !featured.has(pair))];
  const view = new TableView(table, items, createPairSource(table, pairs));
  const menu = createTypeMenu(view, pairs);
  if (menu) table.before(" ", menu);
  let appliedQuery = null;

  // Going back to the same parameter keeps whatever the reader has typed since.
  return (parameters, isNewEntry) => {
    const query = parameters.get("pairs");
    if (query === null || (query === appliedQuery && !isNewEntry) || !view.filter.isConnected) return;
    appliedQuery = query;
    if (menu) menu.value = "";
    view.setPredicate(null);
    view.setQuery(query);
  };
}
