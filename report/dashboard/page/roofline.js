// Each case's rate against its FLOPs per byte, under the ceilings that its run measured.

const communicates = (series) => ["ranks", "method", "comm"].some((key) => series.keys.has(key));

const kMarkers = ["circle", "rect", "triangle", "rectRot"];

// What a colour and a marker stand for.
const rooflineName = (series) => (isChain(series) ? `${partOf(series)} (chain)` : partOf(series) ?? series.family);

function rooflineCard(run, dtype, cases, names) {
  const intensity = (series) => series.value("flop_count", run) / series.value("bytes_moved", run);
  const point = (series) => {
    const share = series.value("roofline_pct", run);
    return casePoint(
      series,
      run,
      intensity(series),
      series.value("TFLOP/s", run),
      share === null ? "" : `${formatNumber(share)}% of its ceiling`,
    );
  };
  const datasets = [...groupBy(cases, rooflineName)].map(([name, members]) => {
    const index = names.indexOf(name);
    return line(name, members.map(point), `series${index % 8}`, {
      showLine: false,
      pointRadius: 4,
      pointStyle: kMarkers[Math.floor(index / 8) % kMarkers.length],
    });
  });

  const ceilings = new Map(run.ceilings);
  const both = [ceilings.get("copy_GB/s"), ceilings.get(`gemm_${dtype}_TFLOP/s`)];
  const [copy, gemm] = both.map((ceiling) => ceiling?.rate);
  const caveats = unique(both.map((ceiling) => ceiling?.caveat).filter(Boolean));
  const ridge = copy && gemm ? [(1000 * gemm) / copy] : [];
  const x = logAxis("FLOPs per byte", [...cases.map(intensity), ...ridge], 10);
  const roof = copy
    ? [x.min, ...ridge, x.max].map((at) => ({x: at, y: Math.min((at * copy) / 1000, gemm ?? Infinity)}))
    : [];
  const rates = [...datasets.flatMap((dataset) => dataset.data), ...roof].map(({y}) => y);
  const limit = (name, rate, unit) => rate && [name, formatNumber(rate), unit].join("\u00a0");
  const limits = [limit("copy", copy, "GB/s"), limit("GEMM", gemm, "TFLOP/s")].filter(Boolean);
  return card(
    [dtype, h("span.muted", ` · ceilings: ${limits.join(", ") || "none were measured"}`), caveatMark(caveats)],
    chart(
      `The roofline of ${dtype}`,
      [...datasets, guide("", roof, "muted", {borderWidth: 2})],
      x,
      logAxis("TFLOP/s", [...rates, 2 * greatest(rates)], 10), // with room for names above the roof
      {size: "huge", plugins: [pointLabels], legend: {usePointStyle: true, boxWidth: 7, boxHeight: 7}},
    ),
  );
}

const rooflinePanel = {
  id: "roofline",
  title: "Roofline",
  help: "Under the slope a case is memory-bound, under the flat compute-bound. Warm caches can lift it above the roof.",
  layout: "stack",
  groups(run, cases) {
    const counted = (series) => ["flop_count", "bytes_moved", "TFLOP/s"].every((name) => series.value(name, run) > 0);
    return [
      ...groupBy(
        cases.filter((series) => counted(series) && !communicates(series) && !isSuggestion(series, run)),
        (series) => series.keys.get("dtype"),
      ).values(),
    ];
  },
  card(run, cases, all) {
    return rooflineCard(run, cases[0].keys.get("dtype") ?? "", cases, unique(all.flat().map(rooflineName)));
  },
};
