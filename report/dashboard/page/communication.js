// Collectives against their size, the best all-reduce for each shape, and the overlap methods side by side.

const isCollective = (series, run) => series.keys.has("size") && series.value("busbw_GB/s", run) !== null;
const sizeOf = (series, key) => Number(series.keys.get(key));

function bandwidthCard(run, {cases, metric}) {
  const families = unique(cases.map((series) => series.family));
  const datasets = [
    ...groupBy(cases, (series) => `${series.family}${series.keys.has("inplace") ? " in place" : ""}`),
  ].map(([label, members]) => {
    const points = members.map((series) => casePoint(series, run, sizeOf(series, "size"), series.value(metric, run)));
    return line(
      label,
      points.sort((a, b) => a.x - b.x),
      `series${families.indexOf(members[0].family) % 8}`,
      {borderDash: members[0].keys.has("inplace") ? [5, 4] : []},
    );
  });
  const [title, y] =
    metric === kTime
      ? [
          "Time",
          logAxis(
            "time",
            cases.map((series) => series.value(kTime, run)),
            10,
            formatTime,
          ),
        ]
      : ["Bus bandwidth", axis("GB/s", formatTick, {beginAtZero: true})];
  const x = logAxis(
    "size",
    cases.map((series) => sizeOf(series, "size")),
    2,
    formatBytes,
  );
  return card(
    [title, h("span.muted", ` · ${cases[0].keysWithout("size", "inplace")}`)],
    chart(`${title} against size`, datasets, x, y, {size: "tall"}),
  );
}

const bandwidthPanel = {
  id: "bandwidth",
  title: "Collectives",
  help: "Bus bandwidth is that of nccl-tests: compare it with a link’s speed, whatever the number of ranks.",
  groups(run, cases) {
    const collectives = cases.filter((series) => isCollective(series, run) && sizeOf(series, "size") > 0);
    return [...groupBy(collectives, (series) => series.keysWithout("size", "inplace")).values()].flatMap((members) =>
      ["busbw_GB/s", kTime].map((metric) => ({cases: members, metric})),
    );
  },
  card: bandwidthCard,
};

const kStrategies = ["library", "oneshot", "twoshot", "symmetric", "lamport"];
const strategyColour = (name) =>
  kStrategies.includes(name) ? seriesColour(kStrategies.indexOf(name)) : "var(--muted)";

function winnerCell(run, rivals) {
  if (!rivals) return h("td.muted", "–");
  const time = (series) => series.value(kTime, run);
  const strategy = (series) => series.keys.get("strategy");
  const [best, second] = rivals.sort((a, b) => time(a) - time(b));
  const library = rivals.find((series) => strategy(series) === "library");
  const tie = second && !beyondThreshold(time(second) / time(best));
  const entry = (series) => [`${strategy(series)}: ${formatTime(time(series))}`, ...series.caveatsIn(run)].join(", ");
  const title = rivals.map(entry).join("\n");
  if (rivals.some((series) => series.isDisturbed(run))) return h("td.doubt", {title}, "disturbed");
  const figure = library && library !== best ? `${(time(library) / time(best)).toFixed(2)}×` : formatTime(time(best));
  return h(
    tie ? "td.tie" : "td",
    {style: `--colour: ${strategyColour(strategy(best))}`, title},
    h("a", {href: linkToCase(best)}, h("b", strategy(best)), h("span", figure)),
    caveatMark(unique(rivals.flatMap((series) => series.caveatsIn(run)))),
  );
}

function strategyCard(run, cases) {
  const [tokens, widths] = ["tokens", "hidden"].map((key) =>
    unique(cases.map((series) => sizeOf(series, key))).sort(ascending),
  );
  const cells = groupBy(cases, (series) => `${sizeOf(series, "tokens")} ${sizeOf(series, "hidden")}`);
  const row = (count) =>
    h(
      "tr",
      h("th", formatNumber(count)),
      widths.map((width) => winnerCell(run, cells.get(`${count} ${width}`))),
    );
  const head = h(
    "tr",
    h("th", "hidden →", h("br"), "tokens ↓"),
    widths.map((width) => h("th", formatNumber(width))),
  );
  return card(
    [groupName(cases[0], "tokens", "hidden", "strategy")],
    h("div.scrolls", h("table.winners", head, tokens.map(row))),
  );
}

const strategyPanel = {
  id: "all-reduce",
  title: "All-reduce",
  help:
    "The fastest strategy for each shape, with its speed-up over the library, or else its time. " +
    `In a pale cell the second is within ${formatTick(100 * data.threshold)}%.`,
  groups(run, cases) {
    // `auto` is one of the others by another name.
    const raced = cases.filter(
      (series) => series.family === "FusedAllReduce" && series.keys.get("strategy") !== "auto",
    );
    return [...groupBy(raced, (series) => series.keysWithout("tokens", "hidden", "strategy")).values()];
  },
  card: strategyCard,
};

function overlapCard(run, cases) {
  const time = (series) => series.value(kTime, run);
  const method = (series) => series.keys.get("method");
  const longest = greatest(cases.map(time));
  const isReal = (series) => !method(series).endsWith("_bound") && series.value("verified", run) !== 0;
  const paint = (series) => (!isReal(series) ? "var(--faint)" : seriesColour(method(series) === "sequential" ? 1 : 0));
  const hidden = (series) => {
    const share = series.value("overlap_pct", run);
    if (share === null) return "";
    const isSure = !series.isDisturbed(run) && !series.caveatsIn(run).includes("uncertain");
    if (!isSure) return h("span.doubt", "unclear");
    return share < 0 ? "none" : `${share.toFixed(0)}%`;
  };
  return card(
    [groupName(cases[0], "method")],
    table(
      cases,
      [
        ["Method", "word", (series) => caseInRun(series, run, breakable(method(series)))],
        ["", "wide", (series) => bar(time(series) / longest, paint(series))],
        ["Time", "number", (series) => formatTime(time(series))],
        ["Speed-up", "number", (series) => speedup(series, run, "speedup")],
        ["Comm. hidden", "number.optional", hidden],
      ],
      {style: "bars"},
    ),
  );
}

const overlapPanel = {
  id: "overlap",
  title: "Overlap",
  help:
    "Grey bars are bounds, not ways to get the result. The speed-up and the share of communication that is hidden " +
    "come from each method’s own race against sequential.",
  groups(run, cases) {
    const overlapped = cases.filter((series) => series.keys.has("method"));
    return [...groupBy(overlapped, (series) => `${series.family} ${series.keysWithout("method")}`).values()];
  },
  card: overlapCard,
};
