// Connects the search box, the map and the panel to each other and to the router.

const MAX_OVERLAPPING_LINKS = 6;

function renderSearchResults(catalog, query) {
  const scores = catalog.scoreRows(query);
  const rows = rankByScore(catalog.rows, (row) => scores[row]);
  const clusters = catalog.rankClusters(rows);
  const summary = rows.length
    ? `Found ${formatQuantity(rows.length, "code")} in ${formatQuantity(clusters.length, "cluster")}.`
    : "Nothing matches. Try fewer words, a medical term, or a drug's ingredient in place of its brand.";
  getById("match-count").textContent = query && summary;

  function createColumn(title, list) {
    return createElement("div", {}, createElement("h3", {}, title), createPagedList({ ...list, initialCount: INITIAL_LIST_LENGTH }));
  }

  // The title of such a code does not have the words, which its group or one of its subdivisions does.
  const renderCode = (row) => (scores[row] <= Score.KEYWORDS ? catalog.createCodeLink(row, "related") : catalog.createCodeLink(row));
  const renderCluster = ({ cluster, matchCount }) => catalog.createClusterLink(cluster, `${matchCount} of ${formatQuantity(catalog.rowsByCluster.get(cluster).length, "code")}`);
  const columns = [
    createColumn("Codes", { id: "code-matches", noun: "codes", items: rows, renderContent: renderCode }),
    createColumn("Clusters", { id: "cluster-matches", noun: "clusters", items: clusters, renderContent: renderCluster }),
  ];
  getById("matches").replaceChildren(...(rows.length ? columns : []));
}

function initializeSearchBox(catalog) {
  const input = getById("search");
  input.addEventListener("input", () => renderSearchResults(catalog, input.value.trim()));
  input.parentElement.addEventListener("keydown", (event) => {
    const focusables = [input, ...getById("matches").querySelectorAll("a")];
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Enter" && event.target === input) focusables[1]?.click();
    if (!step) return;
    event.preventDefault();
    focusables[focusables.indexOf(event.target) + step]?.focus();
  });
  // Building the index and compiling the search would otherwise delay the first keystroke.
  for (const field of document.querySelectorAll("input[type=search]")) {
    field.addEventListener("focus", () => catalog.rankClusters(catalog.searchRows("a")), { once: true });
  }
}

function initializeMap(catalog) {
  const { codes } = catalog;
  const map = new CodeMap(getById("map"), catalog);
  const caption = getById("under-pointer");
  const hint = caption.textContent;

  function selectRows([row, ...overlappingRows]) {
    if (row === undefined) return;
    location.hash = catalog.getFragment(row);
    const links = overlappingRows.slice(0, MAX_OVERLAPPING_LINKS).map((other) => {
      return createElement("a", { href: catalog.getFragment(other), title: codes.description[other] }, catalog.getDisplayLabel(other));
    });
    caption.replaceChildren(...(links.length ? ["Also here:", ...links.flatMap((link) => [" ", link])] : [hint]));
  }

  function setTooltip([row]) {
    map.canvas.title = row === undefined ? "" : `${catalog.getDisplayLabel(row)} ${codes.description[row]}`;
  }

  addGestureListeners(map, selectRows, setTooltip);
  return map;
}

// Returns the row that `query` names or matches best, or undefined. An inexact match is listed with its alternatives.
function resolveCode(catalog, query) {
  const exactRow = catalog.codes.label.indexOf(query);
  if (exactRow >= 0) return exactRow;
  getById("search").value = query;
  renderSearchResults(catalog, query);
  return catalog.searchRows(query)[0];
}

// Returns the router's view, which displays the `code` or `cluster` parameter.
function initializeExplorer(catalog, pairs) {
  const map = initializeMap(catalog);
  const explorer = getById("explorer");
  const panel = getById("selection");
  // Panels are cached by selection, so that an expanded list is still expanded after Back.
  const panelCache = new Map();
  let currentKey;
  initializeSearchBox(catalog);

  function showPanel(key, createPanel) {
    if (!panelCache.has(key)) panelCache.set(key, createPanel());
    panel.replaceChildren(...panelCache.get(key));
  }

  function showCode(row) {
    showPanel(`code ${row}`, () => createCodePanel(catalog, pairs, row));
    map.setHighlight(row, catalog.codes.neighbors[row]);
  }

  function showSelection(code, cluster) {
    const row = code === null ? undefined : resolveCode(catalog, code);
    const clusterRows = catalog.rowsByCluster.get(parseInt(cluster));
    if (row !== undefined) {
      showCode(row);
      map.centerOn(row);
    } else if (clusterRows) {
      showPanel(`cluster ${cluster}`, () => createClusterPanel(catalog, parseInt(cluster)));
      map.setHighlight(null, clusterRows);
      map.fitRows(clusterRows);
    } else if (code !== null || cluster !== null) {
      panel.replaceChildren(createPanelHeading("That code or cluster is not in this report"));
      map.setHighlight(null, []);
    } else {
      showCode(Number(explorer.dataset.first));
      map.resetView();
    }
  }

  function revealPanel() {
    if (document.activeElement !== map.canvas) panel.firstChild.focus({ preventScroll: true });
    const isInViewport = (element) => element.getBoundingClientRect().top >= 0 && element.getBoundingClientRect().bottom <= innerHeight;
    if (!isInViewport(map.canvas) || !isInViewport(panel.firstChild)) explorer.scrollIntoView();
  }

  return (parameters, isNewEntry) => {
    const mayScroll = isNewEntry && !getSection(parameters);
    const selection = SELECTION_KEYS.map((key) => parameters.get(key));
    const key = JSON.stringify(selection);
    if (mayScroll || key !== currentKey) showSelection(...selection);
    currentKey = key;
    if (mayScroll && selection.some((value) => value !== null)) revealPanel();
  };
}
