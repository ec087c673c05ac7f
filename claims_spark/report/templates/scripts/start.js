// The entry point.

function expandDetailsForPrinting() {
  const closedDetails = [...document.querySelectorAll("details:not([open])")];
  closedDetails.forEach((details) => (details.open = true));
  addEventListener("afterprint", () => closedDetails.forEach((details) => (details.open = false)), { once: true });
}

async function initializePage() {
  const [synonyms, codes, pairData] = await Promise.all(["search-words", "codes", "pairs"].map((id) => getById(id) && readData(id)));
  const synonymsByPhrase = new Map(Object.entries(synonyms));
  const catalog = codes && new CodeCatalog(codes, synonymsByPhrase);
  const pairs = pairData && new PairList(pairData, catalog);
  const pairTable = getById("pair-list");
  for (const table of document.querySelectorAll("table")) {
    if (table !== pairTable) initializeTable(table, catalog, synonymsByPhrase);
  }
  const views = pairTable ? [initializePairTable(pairTable, pairs)] : [];
  if (catalog) views.push(initializeExplorer(catalog, pairs));
  startRouter(views);
}

addEventListener("beforeprint", expandDetailsForPrinting);
await initializePage();
