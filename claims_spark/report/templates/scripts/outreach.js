// The outreach calculators. All share one pair of entries, which is kept in sessionStorage and in the URL's fragment.

const RANDOM_RANKING = { percents: [0, 100], reached: [0, 1] };
const MAX_FINE_STEP_PERCENT = 5;
const MIN_SHARED_CASES = 11;
const ENTRY_NAMES = ["members", "contact"];
const STORAGE_KEY = `outreach ${location.pathname}`;

const formatInteger = new Intl.NumberFormat("en", { maximumFractionDigits: 0 }).format;
const formatTwoDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 2 }).format;

// Returns the fraction that `method` reaches at `percent`, by linear interpolation between its two nearest points.
function interpolateGain(method, percent) {
  const nextIndex = Math.max(1, method.percents.findIndex((knownPercent) => knownPercent >= percent));
  const [startPercent, endPercent] = method.percents.slice(nextIndex - 1, nextIndex + 1);
  const [startFraction, endFraction] = method.reached.slice(nextIndex - 1, nextIndex + 1);
  const isBetweenPoints = Math.min(percent - startPercent, endPercent - percent) > 0.05;
  return {
    fraction: startFraction + ((endFraction - startFraction) * (percent - startPercent)) / (endPercent - startPercent),
    isApproximate: method !== RANDOM_RANKING && isBetweenPoints && endPercent - startPercent > MAX_FINE_STEP_PERCENT,
  };
}

// Returns the text of a row's cells. `rate` is the fraction of the members who are cases, and null for a cost.
function formatCells(fraction, rate, memberCount, contactCount) {
  const percentage = `${formatTwoDigits(100 * fraction)}%`;
  if (rate === null) return [percentage, contactCount ? formatTwoDigits((fraction * memberCount) / contactCount) : "–"];
  const caseCount = fraction * rate * memberCount;
  if (Math.round(caseCount) < MIN_SHARED_CASES) return [`fewer than ${MIN_SHARED_CASES}`, "–", "–"];
  return [formatInteger(caseCount), percentage, formatTwoDigits(contactCount / caseCount)];
}

function renderRow(row, method, rate, memberCount, contactCount) {
  const { fraction, isApproximate } = interpolateGain(method, (100 * contactCount) / memberCount);
  const hasPoints = method === RANDOM_RANKING || method.percents.length > 2;
  formatCells(fraction, rate, memberCount, contactCount).forEach((text, index) => {
    const prefix = isApproximate && /^\d/.test(text) ? "≈ " : "";
    row.cells[index + 1].textContent = hasPoints ? prefix + text : "–";
  });
  row.querySelector(".meter").style.width = `${hasPoints ? 100 * fraction : 0}%`;
}

function describeOutreach(unit, rate, memberCount, contactCount) {
  const percent = formatTwoDigits((100 * contactCount) / memberCount);
  const caseCount = rate * memberCount;
  const expectation = caseCount < 2 * MIN_SHARED_CASES ? "" : `, of which about ${formatInteger(10 * Math.round(caseCount / 10))} are expected to have the outcome`;
  return `Contacting ${formatInteger(contactCount)} (${percent}%) of ${formatInteger(memberCount)} ${unit}${expectation}.`;
}

// Returns the function that displays `entries` in `calculator`. An entry that is absent has the calculator's default.
function createRenderer(calculator) {
  const { rate, methods } = JSON.parse(calculator.querySelector("script").textContent);
  const { unit, defaultPercent } = calculator.dataset;
  const [membersInput, contactInput, slider] = calculator.querySelectorAll("input");
  const table = calculator.querySelector("table");
  const body = table.tBodies[0];

  // `editedInput` is not written to, because that would move its caret and discard a partial entry.
  return (entries, editedInput) => {
    if (membersInput !== editedInput) membersInput.value = entries.members ?? membersInput.defaultValue;
    const memberCount = membersInput.valueAsNumber;
    if (contactInput !== editedInput) contactInput.value = entries.contact ?? Math.round((memberCount * defaultPercent) / 100 || 0);
    const contactCount = contactInput.valueAsNumber;
    body.hidden = !(memberCount >= 1 && contactCount >= 0 && contactCount <= memberCount);
    if (body.hidden) {
      table.caption.textContent = `Enter your eligible ${unit}, and a number to contact that is no larger.`;
    } else {
      [...methods, RANDOM_RANKING].forEach((method, index) => renderRow(body.rows[index], method, rate, memberCount, contactCount));
      if (slider !== editedInput) slider.value = (100 * contactCount) / memberCount;
      table.caption.textContent = describeOutreach(unit, rate, memberCount, contactCount);
    }
    calculator.querySelector("[data-rough]").hidden = body.hidden || !body.textContent.includes("≈");
  };
}

function readFragmentEntries() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries([...parameters].filter(([name]) => ENTRY_NAMES.includes(name)));
}

// A link's entries take precedence. After a reload the stored ones do, because they include the last keystroke.
function readInitialEntries() {
  const isNewNavigation = performance.getEntriesByType("navigation")[0]?.type === "navigate";
  try {
    const stored = JSON.parse(sessionStorage.getItem(STORAGE_KEY));
    return isNewNavigation ? { ...stored, ...readFragmentEntries() } : (stored ?? readFragmentEntries());
  } catch {
    // A sandboxed frame has no storage.
    return readFragmentEntries();
  }
}

function storeEntries(entries) {
  try {
    sessionStorage.setItem(STORAGE_KEY, JSON.stringify(entries));
  } catch {
    // Without storage, the fragment still holds the entries.
  }
}

const calculators = [...document.querySelectorAll(".outreach")];
const renderers = calculators.map(createRenderer);
const entries = readInitialEntries();

function updateCalculators(editedInput) {
  renderers.forEach((render) => render(entries, editedInput));
  storeEntries(entries);
}

for (const calculator of calculators) {
  calculator.addEventListener("input", ({ target: input }) => {
    const memberCount = calculator.querySelector("[name=members]").valueAsNumber;
    if (input.name !== "percent") entries[input.name] = input.value;
    else if (memberCount >= 1) entries.contact = String(Math.round((memberCount * input.valueAsNumber) / 100));
    updateCalculators(input);
  });
  calculator.addEventListener("change", () => {
    const fragment = `${calculator.closest(".target").id}&${new URLSearchParams(entries)}`;
    history.replaceState(history.state, "", `${location.href.split("#")[0]}#${fragment}`);
  });
}
updateCalculators();
