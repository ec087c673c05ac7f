// The panel that describes the selected code or cluster.

const INITIAL_LIST_LENGTH = 8;

const createPanelHeading = (...children) => createElement("h3", { tabIndex: -1 }, ...children);
const createListHeading = (title, unit) => createElement("h4", {}, `${title} `, createElement("small", {}, unit));

// Returns a list for each type of code, so that drugs do not displace a diagnosis's comorbidities.
function createPartnerLists(catalog, pairs, row, rowPairs) {
  function renderContent(pair) {
    const link = catalog.createCodeLink(pairs.getPartner(pair, row), "");
    link.append(createElement("em", {}, [pairs.describeRisk(pair), pairs.describeOrder(pair)].filter(Boolean).join("; ")));
    return link;
  }

  const { type, typeNames } = catalog.codes;
  return typeNames.flatMap((typeName, typeIndex) => {
    const items = rowPairs.filter((pair) => type[pairs.getPartner(pair, row)] === typeIndex);
    if (!items.length) return [];
    const title = typeNames.length > 1 ? `Occurs with a ${typeName}` : "Occurs with";
    const initialCount = typeIndex ? INITIAL_LIST_LENGTH / 2 : INITIAL_LIST_LENGTH;
    const list = createPagedList({ id: `partners-${typeIndex}`, noun: "pairs", items, renderContent, initialCount });
    return [createListHeading(title, "strongest first, with 95% intervals"), list];
  });
}

function describePairs(catalog, pairs, row) {
  const { perCode, totals } = pairs.data;
  const rowPairs = pairs.findPairs(row);
  if (!rowPairs.length) return [createListHeading("Occurs with", ""), createNote("No pair is both beyond chance and large enough to show.")];
  const href = `#comorbidities&${formatParameter("pairs", catalog.codes.label[row])}`;
  const note = createNote(createElement("a", { href, id: "sort-pairs" }, `See its ${formatQuantity(rowPairs.length, "pair")} in a sortable table`), ".");
  if (totals[row] > rowPairs.length) note.append(` They include the strongest ${perCode} of its ${formatNumber(totals[row])}, which are all in the study's comorbidities table.`);
  return [...createPartnerLists(catalog, pairs, row, rowPairs), note];
}

function describeCode(catalog, row) {
  const { codes } = catalog;
  const cluster = codes.cluster[row];
  const group = catalog.getGroup(row);
  const equivalents = catalog.getEquivalents(row).map(({ label, description }) => `${label} ${description}`.trim());
  const clusterLink = Object.assign(catalog.createClusterLink(cluster), { id: "own-cluster" });
  const patients = `${formatRoundedCount(codes.patients[row])} patients have it`;
  return [
    createNote(
      equivalents.length ? `${patients}, counting its other ICD ${equivalents.length > 1 ? "codes" : "code"}: ${equivalents.join("; ")}.` : `${patients}.`,
      group && group !== codes.description[row] ? ` Clinical group: ${group}.` : "",
    ),
    createNote("Cluster: ", clusterLink, ` (${formatQuantity(catalog.rowsByCluster.get(cluster).length, "code")}).`),
  ];
}

// `pairs` is null if the study has no comorbidities.
function createCodePanel(catalog, pairs, row) {
  const neighbors = catalog.codes.neighbors[row];
  const renderContent = (rank) => catalog.createCodeLink(neighbors[rank], (catalog.codes.cosines[row][rank] / 100).toFixed(2));
  return [
    createPanelHeading(catalog.createName(row)),
    ...describeCode(catalog, row),
    createListHeading(`The ${neighbors.length} most similar codes`, "similarity, up to 1"),
    createPagedList({ id: "neighbors", noun: "codes", items: [...neighbors.keys()], renderContent, initialCount: INITIAL_LIST_LENGTH }),
    ...(pairs ? describePairs(catalog, pairs, row) : []),
  ];
}

function createClusterPanel(catalog, cluster) {
  const items = catalog.rowsByCluster.get(cluster);
  const renderContent = (row) => catalog.createCodeLink(row);
  return [
    createPanelHeading(`Cluster: ${catalog.codes.clusterNames[cluster]}`),
    createNote(`It is number ${cluster} in the study's tables, and has ${formatQuantity(items.length, "code")} on the map. The commonest come first.`),
    createPagedList({ id: "members", noun: "codes", items, renderContent, initialCount: 4 * INITIAL_LIST_LENGTH }),
  ];
}
