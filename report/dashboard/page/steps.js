// Cards of cases whose level changed.

function placeOf(series, step) {
  const [before, run] = [series.machine.runs[step.previous], series.machine.runs[step.run]];
  return run.revision ? [revisionLink(run), commitTitle(run, before)] : runLink(run);
}

function stepTable(steps, tone, remark = () => null) {
  const largestFirst = [...steps].sort((a, b) => Math.abs(Math.log(b.ratio)) - Math.abs(Math.log(a.ratio)));
  const subject = (step) => [
    caseLink(step.series),
    step.workChanged && h("span.doubt", " (its work changed too)"),
    remark(step),
  ];
  const columns = [
    ["", "wide", subject],
    ["", "optional", (step) => sparkline(step.series, step.run, tone ?? toneOf(step.ratio))],
    ["", "number.optional", (step) => `${formatTime(step.before)} → ${formatTime(step.before * step.ratio)}`],
    ["", "number", (step) => change(step.ratio, tone)],
  ];
  return table(largestFirst, columns, {size: 6});
}

const eventOf = (machine, step) =>
  machine.events.find(({previous, run}) => previous === step.previous && run === step.run);

function whatElseChanged(machine, step) {
  const {differences} = eventOf(machine, step);
  return differences.map(([key, old, now]) => `${key}: ${old || "none"} → ${now || "none"}`).join("; ");
}

function revisionRange(before, after) {
  if (before.revision === after.revision) return ["still at ", revisionLink(after)];
  return [revisionLink(before), " → ", revisionLink(after), commitTitle(after)];
}

function eventCard(machine, steps, tone) {
  const [first] = steps;
  const [before, after] = [machine.runs[first.previous], machine.runs[first.run]];
  const what = h(`span.${tone ?? toneOf(first.ratio)}`, `${counted(steps.length, "case")} ${toneOf(first.ratio)}`);
  const comparison = h("a", {href: linkToComparison(before, after)}, "compare these runs");
  const facts = whatElseChanged(machine, first);
  const cause = eventOf(machine, first).machineChanged ? "The machine changed: " : "Also changed: ";
  return card(
    [what, " since ", runLink(after)],
    note(after.revision ? [revisionRange(before, after), " · "] : null, comparison),
    facts ? h("p", h("b.doubt", cause), facts) : null,
    after.notes ? note(`Notes: ${after.notes}`) : null,
    stepTable(steps, tone),
  );
}

// The steps between the same two runs are likely to share a cause, so they share a card. The latest come first.
function stepCards(machine, steps, tone) {
  const groups = [...groupBy(steps, (step) => `${step.previous} ${step.run}`).values()];
  groups.sort((a, b) => b[0].run - a[0].run);
  const stack = h("div.stack");
  return [stack, paged(stack, groups, 8, (group) => eventCard(machine, group, tone))];
}

function changeCard(changes, tone, what, remark) {
  const title = [h(`span.${tone}`, `${counted(changes.length, "case")} ${what}`), h("span.muted", ` · ${remark}`)];
  // A drift has no single revision.
  const since = (step) =>
    what !== "drifted" &&
    h("div", h("span.muted", "since ", placeOf(step.series, step), step.reason ? ", accepted: " : ""), step.reason);
  return changes.length > 0 && card(title, stepTable(changes, tone, since));
}
