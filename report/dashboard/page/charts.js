// Chart.js in the page's colours. A chart is drawn once its box is in the document, since it needs a size.

const pendingCharts = [];
const drawnCharts = [];

// A canvas knows no CSS variables.
const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();

function drawPendingCharts() {
  Chart.defaults.color = colour("muted");
  Chart.defaults.borderColor = colour("line");
  Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
  for (const [canvas, config] of pendingCharts.splice(0)) drawnCharts.push(new Chart(canvas, config));
}

function discardCharts() {
  for (const drawn of drawnCharts.splice(0)) drawn.destroy();
}

// A dataset of points {x, y, tip, href}. Only those with a tip, which is lines of text, answer the pointer.
function line(label, points, tone, style = {}) {
  const paint = colour(tone);
  const dataset = {
    label,
    data: points,
    borderColor: paint,
    backgroundColor: paint,
    borderWidth: 1.5,
    pointRadius: 2.5,
    showLine: true,
    clip: 6,
    ...style,
  };
  if (!points.some((point) => point.isDisturbed)) return dataset;
  const each = (disturbed, sound) => points.map((point) => (point.isDisturbed ? disturbed : sound));
  const pointStyle = each("crossRot", style.pointStyle ?? "circle");
  return {...dataset, pointStyle, pointRadius: each(6, dataset.pointRadius)};
}

const guide = (label, points, tone, style) =>
  line(label, points, tone, {pointRadius: 0, pointHoverRadius: 0, ...style});

function axis(title, format = formatTick, settings = {}) {
  return {
    type: "linear",
    title: {display: Boolean(title), text: title},
    grid: {color: colour("line")},
    ...settings,
    ticks: {callback: (value) => format(value), maxRotation: 0, maxTicksLimit: 7, ...settings.ticks},
  };
}

// Spans the values, with ticks at powers of the base.
function logAxis(title, values, base, format = formatTick) {
  const power = (value) => Math.log(value) / Math.log(base);
  const low = Math.floor(power(least(values)) + 1e-9);
  const high = Math.max(low + 1, Math.ceil(power(greatest(values)) - 1e-9));
  const afterBuildTicks = (scale) => {
    const stride = Math.ceil((high - low) / (scale.chart.width < 420 ? 4 : 7));
    scale.ticks = [];
    for (let exponent = low; exponent <= high; exponent += stride) scale.ticks.push({value: base ** exponent});
  };
  return axis(title, format, {
    type: "logarithmic",
    min: base ** low,
    max: base ** high,
    afterBuildTicks,
    ticks: {autoSkip: false},
  });
}

function metricAxis(metric, values, settings) {
  if (metric !== kTime) return axis(metric, formatTick, settings);
  const [size, unit] = timeUnit(greatest(values));
  return axis(`time (${unit})`, (value) => formatTick(value / size), settings);
}

Chart.Interaction.modes.nearestTip = (drawn, event) => {
  let nearest = [];
  let distance = 40;
  drawn.data.datasets.forEach((dataset, datasetIndex) => {
    if (!drawn.isDatasetVisible(datasetIndex)) return;
    drawn.getDatasetMeta(datasetIndex).data.forEach((element, index) => {
      const away = Math.hypot(element.x - event.x, element.y - event.y);
      if (dataset.data[index].tip && away < distance) [nearest, distance] = [[{element, datasetIndex, index}], away];
    });
  });
  return nearest;
};

function chart(description, datasets, x, y, {size = "", plugins = [], legend = {}} = {}) {
  const canvas = h("canvas", {role: "img", "aria-label": description});
  const target = ([hit]) => hit && datasets[hit.datasetIndex].data[hit.index].href;
  const options = {
    animation: false,
    maintainAspectRatio: false,
    layout: {padding: {top: plugins.length > 0 ? 18 : 0}},
    scales: {x, y},
    interaction: {mode: "nearestTip"},
    onHover: (event, hits) => {
      canvas.style.cursor = target(hits) ? "pointer" : "";
    },
    // A finger's tap shows the tip instead.
    onClick: (event, hits) => {
      if (target(hits) && event.native.pointerType !== "touch") location.hash = target(hits);
    },
    plugins: {
      legend: {
        display: datasets.some((dataset) => dataset.label),
        position: "bottom",
        labels: {boxWidth: 12, boxHeight: 2, filter: (item) => item.text, ...legend},
      },
      tooltip: {
        displayColors: false,
        callbacks: {title: ([item]) => item?.raw.tip[0], label: (item) => item.raw.tip.slice(1).filter(Boolean)},
      },
    },
  };
  pendingCharts.push([canvas, {type: "scatter", data: {datasets}, options, plugins}]);
  return h(`div.chart.${size}`, canvas);
}

// Lines that fit a phone.
const tipLines = (text) => text.match(/\S.{0,36}(?= |$)|\S+/g) ?? [];

function casePoint(series, run, x, y, ...remarks) {
  const speed = [formatTime(series.value(kTime, run)), rateOf(series, run)].filter(Boolean).join(", ");
  const caveats = series.caveatsIn(run).join(", ");
  const tip = [series.family, ...tipLines(series.parts.join(" ")), speed, ...remarks, caveats];
  return {x, y, tip, href: linkToCase(series), isDisturbed: series.isDisturbed(run)};
}
