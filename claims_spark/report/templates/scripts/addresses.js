// Routing. The URL fragment holds the reader's selection, so Back, Forward, a reload and a copied link restore it.
// A fragment has a section, parameters or both: #money, #code=585.6, #money&cluster=3 or #comorbidities&pairs=250.

const SELECTION_KEYS = ["code", "cluster"];

const parseFragment = (fragment) => new URLSearchParams(fragment.slice(1));
const formatParameter = (key, value) => `${key}=${encodeURIComponent(value)}`;

function getSection(parameters) {
  const [[id, value] = []] = parameters;
  return value === "" ? getById(id) : null;
}

function revealSection(section) {
  if (section instanceof HTMLDetailsElement) section.open = true;
  const summary = section.querySelector(":scope > summary");
  if (!summary) section.tabIndex = -1;
  (summary ?? section).focus({ preventScroll: true });
  section.scrollIntoView();
}

// Returns `fragment` with the code or cluster of `parameters` appended, unless it selects another.
function preserveSelection(fragment, parameters) {
  if (SELECTION_KEYS.some((key) => parseFragment(fragment).has(key))) return fragment;
  const selection = [...parameters].filter(([key]) => SELECTION_KEYS.includes(key));
  return [fragment, ...selection.map(([key, value]) => formatParameter(key, value))].join("&");
}

// Calls each of `views` with the fragment's parameters, now and after every navigation.
// The second argument, `isNewEntry`, is false after Back and Forward, when a view must not scroll.
function startRouter(views) {
  const clickedLinks = new Map();
  let parameters;

  function render(isNewEntry) {
    parameters = parseFragment(location.hash);
    views.forEach((view) => view(parameters, isNewEntry));
    if (isNewEntry) {
      history.replaceState({ entryId: Math.random() }, "");
      const section = getSection(parameters);
      if (section) revealSection(section);
    } else {
      clickedLinks.get(history.state.entryId)?.focus({ preventScroll: true });
    }
  }

  // The browser restores a visited entry's scroll position after `popstate`, so the views must render synchronously.
  addEventListener("popstate", () => render(!history.state));
  // In a notebook's iframe, the default action would load the notebook's URL in place of the report.
  addEventListener("click", (event) => {
    const link = event.target.closest("a[href^='#']");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    clickedLinks.set(history.state?.entryId, link);
    const fragment = preserveSelection(link.getAttribute("href"), parameters);
    if (fragment === location.hash) render(true);
    else location.hash = fragment;
  });
  render(true);
}
