// The first view: what is slower or broken now, on which machine, and since which revision.

function trendCard({machine, cases, steps}) {
  const ratios = machine.runs.map(() => []);
  for (const series of cases) {
    const sound = series.runs.filter((run) => series.value(kTime, run) !== null && !series.isDisturbed(run));
    const usual = median(sound.map((run) => series.value(kTime, run)));
    for (const run of sound) ratios[run.index].push(series.value(kTime, run) / usual);
  }
  const points = machine.runs
    .filter((run) => ratios[run.index].length > 0)
    .map((run) => {
      const y = geometricMean(ratios[run.index]);
      const tip = [describeRun(run), `${formatChange(y)} over ${counted(ratios[run.index].length, "case")}`];
      return {x: run.index, y, tip, href: linkToRun(run)};
    });
  const marks = [...groupBy(steps, (step) => step.run)]
    .sort(([a], [b]) => a - b)
    .filter(([, group]) => group.length >= cases.length / 50)
    .map(([run, group]) => ({
      run,
      tone: toneOf(geometricMean(group.map((step) => step.ratio))),
      text: counted(group.length, "case"),
    }));
  const percent = (ratio) => `${ratio > 1 ? "+" : ""}${formatTick(Math.round(1e4 * (ratio - 1)) / 100)}%`;
  return card(
    ["All cases ", h("span.muted", "· geometric mean of each one’s time over its median")],
    chart(
      "The mean time in each run",
      [line("", points, "accent", {pointRadius: points.length > 90 ? 0 : 2})],
      runAxis(machine.runs),
      axis("", percent, {grace: "15%", ticks: {maxTicksLimit: 5}}),
      {size: "flat", plugins: [markers(marks)]},
    ),
  );
}

function caseList(cases, remark) {
  return table(
    cases,
    [
      ["", "", caseLink],
      ["", "", remark],
    ],
    {size: 6, style: "halves"},
  );
}

function whyMissing(series) {
  const run = series.lastRun;
  return series.problem(run) ? `skipped: ${series.problem(run).message}` : ["last run ", runLink(run)];
}

function whyBroken(series) {
  const run = brokenSince(series);
  return [
    series.problem(series.lastRun).message,
    h("div.muted", "since ", runLink(run), " ", revisionLink(run), commitTitle(run, run.machine.runs[run.index - 1])),
  ];
}

// Until there are runs enough to know the noise, the last two are all there is to go by.
function youngHistory(machine) {
  const [before, after] = machine.runs.slice(-2);
  const wanted = `Finding steps takes ${data.runsNeeded} runs.`;
  if (!after) return card("", note(wanted, " ", h("a", {href: linkToRun(before)}, "See the run")));
  return card(
    ["The last two runs ", h("span.muted", `· ${wanted} These differences may be noise.`)],
    pairTable(searchedPairs(before, after), 8),
  );
}

function machineSection(found) {
  const {machine, open, accepted, broken, unconfirmed, doubtful, drifted, missing} = found;
  const latest = machine.runs.at(-1);
  const casesOf = (steps) => unique(steps.map((step) => step.series));
  const slower = slowerCases(found);
  const folded = (items, caption, body) =>
    items.length > 0 && h("details", h("summary", `${caption} (${items.length})`), h("div.stack", body(items)));
  const young = machine.runs.length < data.runsNeeded;
  return h(
    "section.stack.machine",
    h(
      "div",
      h("h2", machine.name),
      note(
        `${counted(found.cases.length, "case")}, ${counted(machine.runs.length, "run")}; the latest `,
        runLink(latest),
        " ",
        revisionLink(latest),
        !latest.complete && h("span.doubt", " ended early"),
      ),
    ),
    !young && [
      h(
        "div.tiles",
        countTile(slower.length, "slower", "slower"),
        countTile(broken.length, "broken", "slower"),
        countTile(unconfirmed.length + doubtful.length, "unconfirmed", "doubt"),
        countTile(casesOf(found.gains).length, "got faster", "faster"),
        accepted.length > 0 && countTile(casesOf(accepted).length, "accepted", "muted"),
      ),
      trendCard(found),
    ],
    broken.length > 0 &&
      card(h("span.slower", `${counted(broken.length, "case")} broken`), caseList(broken, whyBroken)),
    young && youngHistory(machine),
    slower.length + unconfirmed.length > 0 &&
      note(
        h("b.slower", "Open"),
        ", until the case is back or accepted.txt has a line ",
        h("code", "REVISION # reason"),
      ),
    open.length > 0 && stepCards(machine, open),
    changeCard(drifted, "slower", "drifted", "slower by small steps"),
    changeCard(unconfirmed, "doubt", "unconfirmed", "slower in the latest runs, which are too few for a step"),
    accepted.length + doubtful.length > 0 && note(h("b", "Not open")),
    changeCard(accepted, "muted", "accepted", "slower, for a reason in accepted.txt"),
    changeCard(doubtful, "muted", "unconfirmed", "slower, but it may be noise or the machine"),
    folded(found.gains, "Gains", (steps) => stepCards(machine, steps)),
    folded(found.recovered, "Slowdowns that are over", (steps) => stepCards(machine, steps, "muted")),
    folded(missing, "Not measured in the latest run", (cases) => card("", caseList(cases, whyMissing))),
  );
}

const regressionsView = {
  id: "regressions",
  title: "Regressions",
  controls: () => [searchBox()],
  content() {
    const all = data.machines
      .map((machine) => findings(machine, searched(machine.cases)))
      .filter((found) => found.cases.length > 0);
    return all.length > 0 ? worstFirst(all).map(machineSection) : nothingFound();
  },
};
