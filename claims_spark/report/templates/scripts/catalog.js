// The report's codes and clusters: lookup, search and links. A code is identified by its row, most frequent first.

class CodeCatalog {
  #searchIndex;

  // `codes` has the parallel lists of `build_script_data`.
  constructor(codes, synonymsByPhrase) {
    Object.assign(this, { codes, synonymsByPhrase });
    this.rows = [...codes.label.keys()];
    this.rowsByCluster = new Map(Object.keys(codes.clusterNames).map((cluster) => [Number(cluster), []]));
    codes.cluster.forEach((cluster, row) => this.rowsByCluster.get(cluster).push(row));
  }

  // Returns the label without its system, such as 39.95 for icd9proc:39.95.
  getDisplayLabel(row) {
    const label = this.codes.label[row];
    return label.slice(label.indexOf(":") + 1);
  }

  getEquivalents(row) {
    return this.codes.equivalents[row] ?? [];
  }

  getGroup(row) {
    return this.codes.groupNames[this.codes.group[row]];
  }

  getType(row) {
    return this.codes.typeNames[this.codes.type[row]];
  }

  getFragment(row) {
    return `#${formatParameter("code", this.codes.label[row])}`;
  }

  #listSearchEntries(row) {
    const { label, description, keywords } = this.codes;
    const displayLabel = this.getDisplayLabel(row);
    // A drug's label is its name, so it is searched as words too.
    const title = /\p{L}{3}/u.test(displayLabel) ? `${displayLabel} ${description[row]}` : description[row];
    const entry = { item: row, label: label[row], title, group: this.getGroup(row), keywords: keywords[row] };
    return [entry, ...this.getEquivalents(row).map((other) => ({ ...entry, label: other.label, title: other.description }))];
  }

  // Returns a Score for each row. The first call builds the index.
  scoreRows(query) {
    this.#searchIndex ??= new SearchIndex(this.rows.length, this.rows.flatMap((row) => this.#listSearchEntries(row)), this.synonymsByPhrase);
    return this.#searchIndex.scoreItems(query);
  }

  searchRows(query) {
    const scores = this.scoreRows(query);
    return rankByScore(this.rows, (row) => scores[row]);
  }

  // Returns the clusters of `rows`, each with its `matchCount`, ranked by the matches' patients times their fraction of it.
  rankClusters(rows) {
    const matches = new Map();
    for (const row of rows) {
      const cluster = this.codes.cluster[row];
      if (!matches.has(cluster)) matches.set(cluster, { cluster, matchCount: 0, patientCount: 0 });
      matches.get(cluster).matchCount += 1;
      matches.get(cluster).patientCount += this.codes.patients[row];
    }
    const computeWeight = ({ cluster, matchCount, patientCount }) => (patientCount * matchCount) / this.rowsByCluster.get(cluster).length;
    return [...matches.values()].sort((a, b) => computeWeight(b) - computeWeight(a));
  }

  // Returns the label and the description, and then the equivalent codes and any type other than diagnosis.
  createName(row) {
    const equivalents = this.getEquivalents(row).map(({ label }) => label);
    const remarks = equivalents.length ? [`also ${equivalents.join(", ")}`] : [];
    if (this.codes.typeNames.length > 1 && this.getType(row) !== "diagnosis") remarks.unshift(this.getType(row));
    const name = createElement("span", {}, createElement("b", {}, this.getDisplayLabel(row)), ` ${this.codes.description[row]}`);
    if (remarks.length) name.append(" ", createElement("small", {}, `(${remarks.join("; ")})`));
    return name;
  }

  createCodeLink(row, note = `${formatRoundedCount(this.codes.patients[row])} patients`) {
    return createElement("a", { href: this.getFragment(row) }, this.createName(row), ...(note ? [createElement("i", {}, note)] : []));
  }

  createClusterLink(cluster, note) {
    const name = createElement("span", {}, this.codes.clusterNames[cluster]);
    return createElement("a", { href: `#cluster=${cluster}` }, name, ...(note ? [createElement("i", {}, note)] : []));
  }
}
