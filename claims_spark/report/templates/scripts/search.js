// The search that the search box, the table filters and #code= all use.
// A query is a code, words or both. Every term must match, as typed or through a synonym.

const MAX_PHRASE_WORDS = 3;
const MAX_ABBREVIATION_LENGTH = 4;
const STOP_WORDS = new Set(["a", "and", "for", "in", "of", "or", "the", "to", "with"]);
// The clauses of a title that name a condition which the patient does not have.
const NEGATED_CLAUSES = /^(personal history|family history|need for|(special |encounter for )?screening).*|without[^,]*/gi;

const WordMatch = Object.freeze({ NONE: 0, PREFIX: 1, EXACT: 2 });
// TITLE_AND_GROUP ranks a stroke above a skull fracture with a hemorrhage.
const Score = Object.freeze({
  NONE: 0,
  GROUP: 1,
  KEYWORDS: 2,
  NEGATED_CLAUSE: 3,
  TITLE_PREFIX: 4,
  TITLE: 5,
  TITLE_AND_GROUP: 6,
  PARENT_CODE: 7,
  CODE_PREFIX: 8,
  CODE: 9,
});

const tokenize = (text) => text.toLowerCase().replace(/['’]/g, "").match(/[\p{L}\p{N}]+/gu) ?? [];

// Splits `query` into terms. Each has its typed `words` and the word lists of its `synonyms`.
function parseTerms(query, synonymsByPhrase) {
  const tokens = tokenize(query);
  const getSynonyms = (words) => synonymsByPhrase.get(words.join(" ")) ?? synonymsByPhrase.get(words.join(" ").replace(/s$/, ""));
  const terms = [];
  while (tokens.length) {
    let length = Math.min(MAX_PHRASE_WORDS, tokens.length);
    while (length > 1 && !getSynonyms(tokens.slice(0, length))) length -= 1;
    const words = tokens.splice(0, length);
    const synonyms = (getSynonyms(words) ?? []).map(tokenize);
    // "MI" must not match "migraine".
    terms.push({ words, synonyms, isAbbreviation: synonyms.length > 0 && words.join(" ").length <= MAX_ABBREVIATION_LENGTH });
  }
  const significantTerms = terms.filter(({ words }) => !STOP_WORDS.has(words.join(" ")));
  return significantTerms.length ? significantTerms : terms;
}

// These two reduce arrays of matches element by element, into the first array.
function intersectMatches([result, ...others]) {
  for (const other of others) for (let index = 0; index < result.length; index += 1) result[index] = Math.min(result[index], other[index]);
  return result;
}

function uniteMatches([result, ...others]) {
  for (const other of others) for (let index = 0; index < result.length; index += 1) result[index] = Math.max(result[index], other[index]);
  return result;
}

// An inverted index from each word to the indices of the `texts` that contain it.
class WordIndex {
  #postings = new Map();

  constructor(texts) {
    this.size = texts.length;
    texts.forEach((text, index) => {
      for (const word of tokenize(text)) {
        if (!this.#postings.has(word)) this.#postings.set(word, []);
        this.#postings.get(word).push(index);
      }
    });
  }

  // Returns a WordMatch for each text. A text with a longer word that starts with `typed` gets `prefixMatch`.
  #matchWord(typed, prefixMatch) {
    const matches = new Uint8Array(this.size);
    const singular = typed.length > MAX_ABBREVIATION_LENGTH ? typed.replace(/s$/, "") : typed;
    for (const word of this.#postings.keys()) {
      if (word.startsWith(typed)) for (const index of this.#postings.get(word)) matches[index] = prefixMatch;
    }
    for (const word of [typed, singular]) for (const index of this.#postings.get(word) ?? []) matches[index] = WordMatch.EXACT;
    return matches;
  }

  #matchTerm({ words, synonyms, isAbbreviation }) {
    const matchPhrase = (phrase, prefixMatch) => intersectMatches(phrase.map((word) => this.#matchWord(word, prefixMatch)));
    const typedMatches = matchPhrase(words, isAbbreviation ? WordMatch.NONE : WordMatch.PREFIX);
    return uniteMatches([typedMatches, ...synonyms.map((phrase) => matchPhrase(phrase, WordMatch.EXACT))]);
  }

  // Returns, for each text, the WordMatch of the term that matches it worst.
  matchTerms(terms) {
    return terms.length ? intersectMatches(terms.map((term) => this.#matchTerm(term))) : new Uint8Array(this.size);
  }
}

// Splits a label or a typed code such as `icd9proc:39.95`. The `system` is optional.
function parseCode(text) {
  const [dotted, system] = text.toUpperCase().split(":").reverse();
  return { system, dotted, undotted: dotted.replace(".", "") };
}

// A typed dot must be in the right position, so that 58.29 does not match 582.9.
function scoreCode(typed, code) {
  if (typed.system && code.system && typed.system !== code.system) return Score.NONE;
  const hasDot = typed.dotted !== typed.undotted;
  const candidate = hasDot ? code.dotted : code.undotted;
  if (candidate === typed.dotted) return Score.CODE;
  if (candidate.startsWith(typed.dotted)) return Score.CODE_PREFIX;
  const isParent = candidate.length >= 3 && typed.dotted.startsWith(candidate) && (!hasDot || typed.dotted.indexOf(".") <= candidate.length);
  return isParent ? Score.PARENT_CODE : Score.NONE;
}

// An index of `itemCount` items. Each of `entries` describes its `item` by a `label`, a `title`, a `group` and `keywords`.
// An item may have several entries, as a condition has one for each of its codes.
class SearchIndex {
  constructor(itemCount, entries, synonymsByPhrase) {
    Object.assign(this, { itemCount, synonymsByPhrase });
    this.items = entries.map(({ item }) => item);
    this.codes = entries.map(({ label = "" }) => parseCode(label));
    const titles = entries.map(({ title }) => title.replace(NEGATED_CLAUSES, ""));
    this.titles = new WordIndex(titles);
    this.fullTitles = new WordIndex(entries.map(({ title }, index) => (title === titles[index] ? "" : title)));
    this.keywords = new WordIndex(entries.map(({ title, keywords }) => (keywords ? `${title} ${keywords}` : "")));
    const groupIndices = new Map([...new Set(entries.map(({ group = "" }) => group))].map((group, index) => [group, index]));
    this.groups = new WordIndex([...groupIndices.keys()]);
    this.entryGroups = entries.map(({ group = "" }) => groupIndices.get(group));
  }

  // Returns a Score for each entry by the words of `query`.
  #scoreWords(query) {
    const terms = parseTerms(query, this.synonymsByPhrase);
    const indexes = [this.titles, this.fullTitles, this.keywords, this.groups];
    const [titles, fullTitles, keywords, groups] = indexes.map((index) => index.matchTerms(terms));
    return titles.map((titleMatch, entry) => {
      const matchesGroup = groups[this.entryGroups[entry]] === WordMatch.EXACT;
      if (titleMatch === WordMatch.EXACT) return matchesGroup ? Score.TITLE_AND_GROUP : Score.TITLE;
      if (titleMatch) return Score.TITLE_PREFIX;
      if (fullTitles[entry]) return Score.NEGATED_CLAUSE;
      if (keywords[entry] === WordMatch.EXACT) return Score.KEYWORDS;
      return matchesGroup ? Score.GROUP : Score.NONE;
    });
  }

  // Returns a Score for each entry, reading `query` as a code and optional words, such as "250.00 diabetes".
  #scoreCodes(query) {
    const [firstWord, ...otherWords] = query.trim().split(/\s+/);
    const typed = parseCode(firstWord);
    const wordScores = otherWords.length ? this.#scoreWords(otherWords.join(" ")) : null;
    const minScore = /\d/.test(typed.dotted) ? Score.PARENT_CODE : Score.CODE;
    const scores = new Uint8Array(this.codes.length);
    this.codes.forEach((code, entry) => {
      const score = !wordScores || wordScores[entry] ? scoreCode(typed, code) : Score.NONE;
      if (typed.dotted && score >= minScore) scores[entry] = score;
    });
    // A parent only stands in for a code that is absent: 99213 must not also match the diagnosis 992.
    const hasCode = scores.some((score) => score > Score.PARENT_CODE);
    return hasCode ? scores.map((score) => (score === Score.PARENT_CODE ? Score.NONE : score)) : scores;
  }

  // Returns a Score for each item.
  scoreItems(query) {
    const isDottedCode = /^\s*\S*\d\./.test(query);
    const codeScores = this.#scoreCodes(query);
    const entryScores = isDottedCode ? codeScores : uniteMatches([codeScores, this.#scoreWords(query)]);
    const scores = new Uint8Array(this.itemCount);
    this.items.forEach((item, entry) => (scores[item] = Math.max(scores[item], entryScores[entry])));
    return scores;
  }
}

// Returns those of `items` that have a score, highest first. This is a stable bucket sort.
function rankByScore(items, getScore) {
  const buckets = Object.values(Score).map(() => []);
  for (const item of items) buckets[getScore(item)].push(item);
  return [].concat(...buckets.slice(1).reverse());
}
