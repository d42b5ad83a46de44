// A chart for each case over all runs, and one case in detail.

const chosenMetric = () => chosenAmong("metric", metricsOf(chosenMachine().cases));

function historySummary(series) {
  if (series.noise === null) return note(counted(series.times.filter((time) => time !== null).length, "measured run"));
  return note(
    `Level ${formatTime(series.levels.at(-1).time)}, with ${(100 * series.noise).toFixed(1)}% noise between runs`,
    series.steps.slice(-1).map((step) => ["; last step ", change(step.ratio), " at ", placeOf(series, step)]),
  );
}

function stepsOfCase(series) {
  const run = (index) => series.machine.runs[index];
  const remarks = (step) => [whatElseChanged(series.machine, step), step.workChanged ? "its FLOPs or bytes" : ""];
  const causes = (step) => [
    run(step.run).revision ? h("div", revisionRange(run(step.previous), run(step.run))) : null,
    h("div.muted", remarks(step).filter(Boolean).join("; ")),
    h(`b.standing.${step.standing === "open" ? "slower" : "muted"}`, step.reason ? `accepted: ${step.reason}` : step.standing),
  ];
  return table([...series.steps].reverse(), [
    ["First run", "date", (step) => runLink(run(step.run))],
    ["Change", "number", (step) => change(step.ratio)],
    ["What changed", "wide", causes],
  ]);
}

// What a run has to say about a case besides its numbers.
function remarkOn(series, run) {
  const problem = series.problem(run);
  if (!problem) return h("span.muted", series.label(run));
  return h(
    problem.failed ? "span.slower" : "span.muted",
    `${problem.failed ? "failed" : "skipped"}: ${problem.message}`,
  );
}

function caseDetail(series, metric) {
  const runs = series.runs.filter((run) => series.isIn(run)).reverse();
  const figure = (run) => [formatMetric(metric, series.value(metric, run)), caveatMark(series.caveatsIn(run))];
  return [
    h("a", {href: linkWith({case: ""})}, "← All cases"),
    card(
      caseLink(series),
      historySummary(series),
      historyChart(series, metric, "tall"),
      series.noise !== null &&
        note(
          `The band reaches ${kBand} standard deviations from each level. `,
          "A hollow point is a spike or was disturbed, and a cross a failed run.",
        ),
    ),
    series.steps.length > 0 && card("Steps", stepsOfCase(series)),
    card(
      "Runs",
      table(
        runs,
        [
          ["Date", "tight", runLink],
          ["Revision", "tight", revisionLink],
          [metric, "number", figure],
          ["", "wide.optional", (run) => [commitTitle(run), " ", remarkOn(series, run)]],
        ],
        {size: 10},
      ),
    ),
  ];
}

const historyView = {
  id: "history",
  title: "History",
  controls: () => [
    machineSelect(),
    selectAmong("metric", "Metric", metricsOf(chosenMachine().cases), chosenMetric()),
    searchBox(),
  ],
  content() {
    const [machine, metric] = [chosenMachine(), chosenMetric()];
    if (chosen("case")) {
      const series = machine.byName.get(chosen("case"));
      return series ? caseDetail(series, metric) : note(`${machine.name} has no case ${chosen("case")}.`);
    }
    const found = searched(machine.cases);
    if (found.length === 0) return nothingFound();
    const latestStep = (series) => series.steps.at(-1)?.run ?? -1;
    const cases = found.filter((series) => metric === kTime || series.counters.has(metric));
    return [
      note(`${counted(cases.length, "case")}${metric === kTime ? "" : ` with ${metric}`}, the latest steps first.`),
      cardGrid(
        cases.sort((a, b) => latestStep(b) - latestStep(a)),
        (series) => card(caseLink(series), historySummary(series), historyChart(series, metric)),
        "grid.aligned",
      ),
    ];
  },
};
