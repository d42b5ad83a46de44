// One run: its cases, its context, and those panels for which it has cases.
// A panel sorts the measured cases into groups, and makes a card of each.

const kPanels = [
  layersPanel,
  shapesPanel,
  rooflinePanel,
  bandwidthPanel,
  strategyPanel,
  overlapPanel,
  replayPanel,
  sweepsPanel,
];

const shownRun = () => chosenRun("run", chosenMachine().runs) ?? chosenMachine().runs.at(-1);

function caseTable(run, cases) {
  const metrics = metricsOf(cases);
  const counters = unique(["TFLOP/s", "GB/s", "busbw_GB/s", "roofline_pct", "noise_pct", chosen("metric")]).filter(
    (name) => name !== kTime && metrics.includes(name),
  );
  return card(
    "",
    table(
      cases,
      [
        ["Case", "wide", (series) => [caseInRun(series, run), h("div", h("small", remarkOn(series, run)))]],
        ["Time", "number", (series) => [formatTime(series.value(kTime, run)), h("small.phone", rateOf(series, run))]],
        ...counters.map((name) => [
          name,
          name === chosen("metric") ? "number" : "number.optional",
          (series) => formatNumber(series.value(name, run)),
        ]),
      ],
      {size: 100},
    ),
  );
}

function contextCard(run) {
  const ceilings = run.ceilings.map(([name, {rate, caveat}]) => [
    `ceiling ${name}`,
    [formatNumber(rate), caveatMark(caveat ? [caveat] : [])],
  ]);
  const revision = [revisionLink(run), commitTitle(run)];
  return card(
    "",
    factsTable([["file", run.file], ["date", run.date], ["revision", revision], ...run.facts, ...ceilings]),
  );
}

function panelTabs(run, cases) {
  const measured = cases.filter((series) => series.value(kTime, run) !== null);
  const drawn = kPanels.map((panel) => {
    const groups = panel.groups(run, measured);
    const body = () => [
      note(panel.help),
      panel.lead?.(run, groups),
      cardGrid(groups, (group) => panel.card(run, group, groups), panel.layout),
    ];
    return groups.length > 0 && {...panel, body};
  });
  return [
    ...drawn.filter(Boolean),
    {id: "cases", title: "All cases", body: () => caseTable(run, cases)},
    {id: "context", title: "Context", body: () => contextCard(run)},
  ];
}

const casesOfRun = (run) => searched(run.machine.cases).filter((series) => series.isIn(run));

// A run of one family was made for its sweep.
function chosenPanel(panels) {
  const named = (wanted) => panels.find(({id}) => id === wanted);
  const families = unique(casesOfRun(shownRun()).map((series) => series.family));
  const isOneSweep = families.length === 1 && panels[0].id === "roofline";
  return named(chosen("panel")) ?? (isOneSweep ? named("sweeps") : null) ?? panels[0];
}

const runView = {
  id: "run",
  title: "Run",
  controls() {
    const metrics = metricsOf(chosenMachine().cases).map((name) => option(name, name, chosen("metric")));
    const panel = chosenPanel(panelTabs(shownRun(), casesOfRun(shownRun())));
    return [
      machineSelect(),
      runSelect("run", "Run", [chosenMachine()], shownRun()),
      ["sweeps", "cases"].includes(panel.id) && select("metric", "Metric", [option("", "TFLOP/s or GB/s"), metrics]),
      searchBox(),
    ];
  },
  content() {
    const run = shownRun();
    const cases = casesOfRun(run);
    if (cases.length === 0 && chosen("search")) return nothingFound();
    const panels = panelTabs(run, cases);
    const panel = chosenPanel(panels);
    const failed = cases.filter((series) => series.problem(run)?.failed).length;
    const disturbed = cases.filter((series) => series.isDisturbed(run)).length;
    const links = panels.map((entry) => ({...entry, href: linkWith({panel: entry.id, run: run.file})}));
    return [
      note(
        counted(cases.length, "case"),
        run.revision ? [" at ", revisionLink(run), commitTitle(run)] : null,
        failed > 0 && h("b.slower", ` · ${failed} failed`),
        disturbed > 0 && h("b.doubt", ` · ${disturbed} disturbed (× in charts)`),
        !run.complete && h("b.doubt", " · the run ended early"),
        run.notes ? ` · ${run.notes}` : null,
      ),
      h("nav.tabs", {"aria-label": "Panels"}, tabs(links, panel.id)),
      panel.body(),
    ];
  },
};
