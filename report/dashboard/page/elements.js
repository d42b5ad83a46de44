// The pieces that views are made of. Text only ever becomes text nodes, never markup.

const nodes = (children) =>
  [children].flat(Infinity).filter((child) => child instanceof Node || typeof child === "string");

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false && value !== undefined) element.setAttribute(name, value);
  }
  element.append(...nodes(children));
  return element;
}

// h("td.number", {title: "..."}, ...children); the attributes may be left out.
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".").filter(Boolean);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  return fill(document.createElement(tag), {class: classes.join(" ") || undefined, ...attributes}, children);
}

const svg = (tag, attributes, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const joined = (children, separator) => children.map((child, i) => [i > 0 && separator, child]);
const note = (...text) => h("p.muted", text);
const card = (title, ...body) => h("section.card", title ? h("h3", title) : null, body);
const tile = (value, caption, tone = "") => h("div.card", h(`strong.${tone}`, value), h("span.muted", caption));
const countTile = (count, caption, tone) => tile(formatNumber(count), caption, count > 0 ? tone : "muted");
const toneOf = (ratio) => (ratio > 1 ? "slower" : "faster");
const change = (ratio, tone = toneOf(ratio)) => h(`b.${tone}`, formatChange(ratio));
const caveatMark = (caveats) => caveats.length > 0 && h("span.doubt", ` (${caveats.join(", ")})`);
const sharesInDoubt = () => h("p.doubt", "A disturbed row puts every share in doubt.");
const seriesColour = (index) => `var(--series${index % 8})`;
const swatch = (colour, classes = "") => h(`i.swatch.${classes}`, {style: `--colour: ${colour}`});
const legend = (entries) =>
  h(
    "div.legend",
    entries.map(([text, colour]) => h("span", swatch(colour), text)),
  );
const bar = (share, colour, title) => h("div.bar", {style: `width: ${100 * share}%; --colour: ${colour}`, title});

const breakable = (name) => name.split(/(?<=[._/])/).map((part) => [part, h("wbr")]);

// A family and keys, which may wrap after each slash.
const caseName = (family, keys) => [h("b", family), keys.map((key) => [h("span.muted", "/"), h("wbr"), key])];
const caseLink = (series, text = caseName(series.family, series.parts)) =>
  h("a.case", {href: linkToCase(series)}, text);
const caseInRun = (series, run, text) => [caseLink(series, text), caveatMark(series.caveatsIn(run))];
const groupName = (series, ...left) =>
  h(
    "span.case",
    caseName(
      series.family,
      series
        .keysWithout(...left)
        .split("/")
        .filter(Boolean),
    ),
  );

function rateOf(series, run) {
  const name = naturalRate(series, run);
  return name === kTime ? "" : `${formatNumber(series.value(name, run))} ${name}`;
}

function speedup(series, run, counter) {
  const ratio = series.value(counter, run);
  if (ratio === null) return "";
  if (series.isDisturbed(run)) return h("span.doubt", "unclear");
  return h(`b.${beyondThreshold(ratio) ? toneOf(1 / ratio) : "muted"}`, `${ratio.toFixed(2)}×`);
}

function revisionLink(run) {
  const commit = /^([0-9a-f]{7,64})(-dirty)?$/.exec(run.revision)?.[1];
  const text = h("code", {title: run.title || undefined}, shortRevision(run));
  return commit && data.commitUrl ? h("a", {href: data.commitUrl + commit, rel: "noreferrer"}, text) : text;
}

// A commit that the run before had too is not the cause of a change.
const commitTitle = (run, before) =>
  run.title && run.revision !== before?.revision ? [" ", h("q.commit", run.title)] : null;

const runLink = (run) => h("a", {href: linkToRun(run)}, formatMoment(run) || run.file);

function tabs(entries, current) {
  return entries.map(({id, title, href}) => h("a", {href, "aria-current": id === current && "page"}, title));
}

// Long lists are made a page at a time. Returns the button that adds the next page to `parent`, if there is one.
function paged(parent, items, size, make) {
  let shown = 0;
  const button = h("button.more", {
    type: "button",
    click: () => {
      add();
      drawPendingCharts();
    },
  });
  function add() {
    parent.append(...items.slice(shown, shown + size).map((item) => make(item)));
    shown += size;
    button.textContent = `Show more (${formatNumber(items.length - shown)} left)`;
    if (shown >= items.length) button.remove();
    size *= 2;
  }
  add();
  return shown < items.length ? button : null;
}

function cardGrid(items, make, layout = "grid") {
  const grid = h(`div.${layout}`);
  return [grid, paged(grid, items, 8, make)];
}

// Each column is [heading, classes, cell of an item].
function table(items, columns, {size = 50, style = ""} = {}) {
  const body = h("tbody");
  const row = (item) =>
    h(
      "tr",
      columns.map(([, classes, cell]) => h(`td.${classes}`, [cell(item)])),
    );
  const headings = columns.map(([heading, classes]) => h(`th.${classes}`, heading));
  const head = columns.some(([heading]) => heading) ? h("thead", h("tr", headings)) : null;
  return [h("div.scrolls", h(`table.${style}`, head, body)), paged(body, items, size, row)];
}

function factsTable(rows, headings = ["", ""]) {
  return table(
    rows,
    headings.map((heading, i) => [heading, "", (row) => (i === 0 ? breakable(row[i]) : row[i])]),
    {style: "facts"},
  );
}
