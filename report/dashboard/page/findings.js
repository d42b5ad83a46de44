// What a machine's history means today. Nothing here touches the page.

const isSlower = (time, than) => time / than > 1 + data.threshold;
const levelsSince = (series, step) => series.levels.filter((level) => level.run >= step.run).map((level) => level.time);

// report/history/standing.cpp decides it, so that the page agrees with `history --fail_on`.
const standingAs = (word, changes) => changes.filter((change) => change.standing === word);

// A gain must last too, and be more than the end of a slowdown.
function isGain({series, ...step}) {
  const earlier = series.steps.findLast((other) => other.run < step.run);
  const mark = Math.min(step.before, earlier?.before ?? Infinity);
  return levelsSince(series, step).every((time) => isSlower(mark, time));
}

// The first of the failures with which a case's history ends.
function brokenSince(series) {
  const lastGood = series.times.findLastIndex((time) => time !== null) + series.first;
  return series.runs.find((run) => run.index > lastGood && series.problem(run)?.failed);
}

function findings(machine, cases) {
  const changes = (ofSeries) => cases.flatMap((series) => ofSeries(series).map((one) => ({series, ...one})));
  const slowdowns = (key) => changes((series) => (series[key]?.ratio > 1 ? [series[key]] : []));
  const steps = changes((series) => series.steps);
  const allSlowdowns = [...steps.filter((step) => step.ratio > 1), ...slowdowns("drift"), ...slowdowns("unconfirmed")];
  const isBroken = (series) => series.problem(series.lastRun)?.failed;
  const isAbsent = (series) => series.levels.length > 0 && series.value(kTime, machine.runs.at(-1)) === null;
  return {
    machine,
    cases,
    steps,
    open: standingAs("open", steps),
    accepted: standingAs("accepted", allSlowdowns),
    recovered: standingAs("over", steps),
    gains: steps.filter(isGain),
    drifted: standingAs("open", slowdowns("drift")),
    unconfirmed: standingAs("open", slowdowns("unconfirmed")),
    doubtful: standingAs("", allSlowdowns),
    broken: cases.filter(isBroken),
    missing: cases.filter((series) => isAbsent(series) && !isBroken(series)),
  };
}

const slowerCases = ({open, drifted}) => unique([...open, ...drifted].map((step) => step.series));

// [count, word], the gravest first.
const troublesOf = (found) => [
  [found.broken.length, "broken"],
  [slowerCases(found).length, "slower"],
  [found.unconfirmed.length, "unconfirmed"],
  [Number(!found.machine.runs.at(-1).complete), "unfinished run"],
  [found.missing.length, "not measured"],
];

function worstFirst(allFindings) {
  const excess = (a, b) => troublesOf(a).map(([count], i) => count - troublesOf(b)[i][0]);
  return [...allFindings].sort((a, b) => excess(b, a).find(Boolean) ?? 0);
}

const machineFindings = worstFirst(data.machines.map((machine) => findings(machine, machine.cases)));
