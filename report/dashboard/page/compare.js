// Any two runs side by side.

const kVerdictTones = {
  broken: "slower",
  slower: "slower",
  faster: "faster",
  fixed: "faster",
  unclear: "doubt",
  missing: "doubt",
  added: "muted",
  same: "muted",
};

const searchedPairs = (before, after) =>
  compareRuns(before, after).filter((pair) => pair.series.matches(chosen("search")));

function pairTable(pairs, size) {
  return table(
    pairs,
    [
      ["Case", "wide", (pair) => [caseLink(pair.series), caveatMark(pair.caveats)]],
      ["Old", "number.optional", (pair) => formatTime(pair.old.time)],
      ["New", "number.optional", (pair) => formatTime(pair.now.time)],
      ["Change", "number", (pair) => pair.ratio && change(pair.ratio, kVerdictTones[pair.verdict])],
      ["", "tight", (pair) => h(`span.${kVerdictTones[pair.verdict]}`, pair.verdict)],
    ],
    {size},
  );
}

function comparedRuns() {
  const after = chosenRun("new", allRuns) ?? chosenMachine().runs.at(-1);
  const other = after.machine.runs[after.index - 1] ?? allRuns.find((run) => run !== after) ?? after;
  return [chosenRun("old", allRuns) ?? other, after];
}

const compareView = {
  id: "compare",
  title: "Compare",
  controls() {
    const [before, after] = comparedRuns();
    return [runSelect("old", "Old", data.machines, before), runSelect("new", "New", data.machines, after), searchBox()];
  },
  content() {
    const [before, after] = comparedRuns();
    const pairs = searchedPairs(before, after);
    if (pairs.length === 0) return nothingFound();
    const ratios = pairs.filter((pair) => pair.ratio && !pair.isInDoubt).map((pair) => pair.ratio);
    const count = (verdict) =>
      countTile(pairs.filter((pair) => pair.verdict === verdict).length, verdict, kVerdictTones[verdict]);
    const side = (run) => [runLink(run), " ", revisionLink(run)];
    const elsewhere = before.machine !== after.machine && h("b.doubt", `on another machine, ${after.machine.name}: `);
    const facts = differingFacts(before, after);
    return [
      note(`${before.machine.name}: `, side(before), " → ", elsewhere, side(after), commitTitle(after, before)),
      h(
        "div.tiles",
        ratios.length > 0 && tile(formatChange(geometricMean(ratios)), "geometric mean"),
        ["slower", "faster", "unclear", "broken", "missing"].map(count),
      ),
      facts.length > 0 && card("What else differs", factsTable(facts, ["", "Old", "New"])),
      card(
        "",
        note(
          `The verdicts of bench-report compare. Same: within ${formatTick(100 * data.threshold)}%. One run a side `,
          "doesn’t show the noise between runs, so only gross changes count here; Regressions finds smaller ones.",
        ),
        pairTable(pairs, 50),
      ),
    ];
  },
};
