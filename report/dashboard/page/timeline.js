// Charts of values over runs, which stand evenly spaced in the order of their revisions.

// Half the height of the noise band, in standard deviations.
const kBand = 2;

function runAxis(runs) {
  const [first, last] = [runs[0], runs.at(-1)];
  const oneDay = runs.every((run) => formatDay(run) === formatDay(first));
  const label = (index) => {
    const run = first.machine.runs[index];
    return (oneDay ? minuteOf(run).slice(11) : formatDay(run)) || `run ${index + 1}`;
  };
  const afterBuildTicks = (scale) => {
    const stride = Math.ceil(runs.length / Math.max(2, Math.floor(scale.chart.width / 130)));
    scale.ticks = runs.filter((run, i) => i % stride === 0).map((run) => ({value: run.index}));
  };
  const margin = Math.max(0.5, runs.length / 100); // the levels reach half a run out
  return axis("", label, {
    min: first.index - margin,
    max: last.index + margin,
    grid: {display: false},
    afterBuildTicks,
    ticks: {maxTicksLimit: 12},
  });
}

// Draws a dashed line before each run of [{run, tone, text}], and its text above it where there is room.
function markers(marks) {
  const afterDatasetsDraw = ({ctx, chartArea, scales}) => {
    ctx.save();
    ctx.setLineDash([4, 3]);
    ctx.font = `600 11px ${Chart.defaults.font.family}`;
    let taken = 0;
    for (const mark of marks) {
      const x = scales.x.getPixelForValue(mark.run - 0.5);
      ctx.strokeStyle = ctx.fillStyle = colour(mark.tone);
      ctx.beginPath();
      ctx.moveTo(x, chartArea.top);
      ctx.lineTo(x, chartArea.bottom);
      ctx.stroke();
      const width = ctx.measureText(mark.text).width;
      const left = Math.min(x - width / 2, chartArea.right - width);
      if (left < taken) continue;
      ctx.fillText(mark.text, left, chartArea.top - 5);
      taken = left + width + 4;
    }
    ctx.restore();
  };
  return {id: "markers", afterDatasetsDraw};
}

// The levels and their noise, for metrics that follow from the time.
function levelLines(series, metric) {
  if (series.noise === null || series.fromTime(metric, 1) === series.fromTime(metric, 2)) return [];
  const end = series.lastRun.index + 1;
  const edge = (deviations) =>
    series.levels.flatMap((level, i) => {
      const y = series.fromTime(metric, level.time * Math.exp(deviations * series.noise));
      return [
        {x: level.run - 0.5, y},
        {x: (series.levels[i + 1]?.run ?? end) - 0.5, y},
      ];
    });
  return [
    guide("", edge(0), "muted", {borderWidth: 1}),
    guide("", edge(kBand), "accent", {borderWidth: 0, fill: "+1", backgroundColor: `${colour("accent")}26`}),
    guide("", edge(-kBand), "accent", {borderWidth: 0}),
  ];
}

function historyChart(series, metric, size) {
  const whyLeftOut = (index) =>
    series.isDisturbed(series.machine.runs[index]) ? "disturbed" : series.spikes.includes(index) ? "a spike" : "";
  const point = (run) => {
    const y = series.value(metric, run);
    const spike = whyLeftOut(run.index) && `${whyLeftOut(run.index)}: left out of the level`;
    return {
      x: run.index,
      y,
      tip: [describeRun(run), ...tipLines(run.title), formatMetric(metric, y), series.label(run), spike],
      href: linkToRun(run),
    };
  };
  const points = series.runs.filter((run) => series.value(metric, run) !== null).map(point);
  if (points.length === 0) return note(`No run has measured its ${metric}.`);
  const values = points.map(({y}) => y);
  const floor = least(values);
  const failures = series.runs
    .filter((run) => series.problem(run)?.failed)
    .map((run) => ({x: run.index, y: floor, tip: [describeRun(run), "failed"], href: linkToRun(run)}));

  const pointBackgroundColor = points.map(({x}) => colour(whyLeftOut(x) ? "card" : "accent"));
  const datasets = [
    line("", points, "accent", {borderWidth: 1, pointRadius: points.length > 90 ? 1.5 : 2.5, pointBackgroundColor}),
    line("", failures, "slower", {showLine: false, pointStyle: "crossRot", pointRadius: 5, borderWidth: 2}),
    ...levelLines(series, metric),
  ];
  const text = (step) => formatChange(step.ratio) + (metric === kTime ? "" : " time");
  const marks = series.steps.map((step) => ({run: step.run, tone: toneOf(step.ratio), text: text(step)}));
  return chart(
    `${metric} of ${series.name} in each run`,
    datasets,
    runAxis(series.runs),
    metricAxis(metric, values, {grace: "15%"}),
    {size, plugins: [markers(marks)]},
  );
}

// The time around a run, which is marked.
function sparkline(series, index, tone) {
  const runs = series.runs.filter((run) => Math.abs(run.index - index) <= 30 && series.value(kTime, run) !== null);
  if (runs.length < 2) return null;
  const times = runs.map((run) => series.value(kTime, run));
  const [low, high] = [least(times), greatest(times)];
  const x = (at) => 1 + (138 * (at - runs[0].index)) / (runs.at(-1).index - runs[0].index);
  const points = runs.map((run, i) => `${x(run.index)},${22 - (20 * (times[i] - low)) / (high - low || 1)}`);
  return svg(
    "svg",
    {class: `sparkline ${tone}`, viewBox: "0 0 140 24", "aria-hidden": true},
    svg("polyline", {points: points.join(" ")}),
    svg("line", {x1: x(index - 0.5), x2: x(index - 0.5), y1: 0, y2: 24}),
  );
}
