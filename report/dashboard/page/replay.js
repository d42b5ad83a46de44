// Replayed traces: which kind of operation takes the time, and what a setting such as the mode changes.

// Its rows are named by the keys in which they differ.
function replayCard(run, cases) {
  const value = (name) => (series) => series.value(name, run);
  const time = value(kTime);
  const keys = cases.length > 1 ? varyingKeys(cases) : ["op"];
  const word = (series, key) => {
    if (key === "op" || key === "mode") return series.keys.get(key) ?? "blocking";
    return series.keys.has(key) ? `${key}:${series.keys.get(key)}` : [];
  };
  const name = (series) => keys.flatMap((key) => word(series, key)).join(" ") || "default";
  const isKind = (series) => keys.includes("op") && /^(?!all$)\w+$/.test(series.keys.get("op"));
  const kinds = cases.filter(isKind).sort((a, b) => time(b) - time(a));
  const [sum, longest] = [total(kinds.map(time)), greatest(cases.map(time))];
  const subject = (series) => caseInRun(series, run, isKind(series) ? name(series) : h("b", name(series)));
  const figure = (heading, classes, counter, format) =>
    cases.some((series) => value(counter)(series) > 0) &&
    [heading, classes, (series) => value(counter)(series) > 0 && format(value(counter)(series))];
  const columns = [
    [keys.includes("op") ? "Operation" : "Setting", "word", subject],
    ["", "wide.optional", (series) => bar(time(series) / longest, seriesColour(isKind(series) ? 0 : 1))],
    figure("Time", "number", kTime, formatTime),
    kinds.length > 1 && ["Share", "number", (series) => isKind(series) && formatShare(time(series) / sum)],
    figure("Calls", "number", "operations", formatNumber),
    figure("Size", "number.optional", "bytes_moved", formatBytes),
    figure("Bus GB/s", "number", "busbw_GB/s", formatNumber),
    figure("p50", "number.optional", "op_p50_us", formatTime),
    figure("p95", "number.optional", "op_p95_us", formatTime),
    figure("Max", "number.optional", "op_max_us", formatTime),
    figure("Recorded", "number.optional", "recorded_us", formatTime),
  ];
  return card(
    [groupName(cases[0], ...keys)],
    table([...kinds, ...cases.filter((series) => !isKind(series))], columns.filter(Boolean), {style: "bars"}),
    kinds.length > 1 && kinds.some((series) => series.isDisturbed(run)) && sharesInDoubt(),
  );
}

const replayPanel = {
  id: "replay",
  title: "Replay",
  help:
    "The time of one pass through a trace. Each kind of operation is replayed alone, and its share is of the kinds " +
    "shown. p50, p95 and max are of single calls; recorded is the job’s own GPU time.",
  layout: "stack",
  groups(run, cases) {
    const replays = cases.filter((series) => series.family === "Replay");
    const grouped = (some, keyOf) => [...groupBy(some, keyOf).values()];
    const byKind = grouped(replays, (series) => series.keysWithout("op")).filter((group) => group.length > 1);
    const isAlone = (series) => !byKind.some((group) => group.includes(series));
    const bySetting = grouped(
      replays.filter((series) => series.keys.get("op") === "all" || isAlone(series)),
      (series) => ["trace", "op", "ranks"].map((key) => series.keys.get(key)).join("/"),
    );
    return [...bySetting.filter((group) => group.length > 1 || isAlone(group[0])), ...byKind];
  },
  card: replayCard,
};
