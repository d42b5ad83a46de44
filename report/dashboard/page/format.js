// Numbers and dates as people read them.

const kTime = "time";

function formatNumber(value) {
  if (!Number.isFinite(value)) return "";
  if (Math.abs(value) >= 1e9) return value.toExponential(2);
  if (Number.isInteger(value) || Math.abs(value) >= 100) return Math.round(value).toLocaleString("en-US");
  return value.toPrecision(3);
}

// [microseconds in it, its name]
function timeUnit(microseconds) {
  return (
    [
      [1e6, "s"],
      [1e3, "ms"],
      [1, "µs"],
    ].find(([size]) => microseconds >= size) ?? [1e-3, "ns"]
  );
}

function formatTime(microseconds) {
  if (!Number.isFinite(microseconds)) return "";
  const [size, name] = timeUnit(microseconds);
  return `${formatNumber(microseconds / size)} ${name}`;
}

function formatMetric(metric, value) {
  return metric === kTime ? formatTime(value) : formatNumber(value);
}

// Of new over old.
function formatChange(ratio) {
  if (ratio >= 2) return `${formatNumber(ratio)}×`;
  return `${ratio < 1 ? "−" : "+"}${Math.abs(100 * (ratio - 1)).toFixed(1)}%`;
}

function formatBytes(bytes) {
  const power = Math.min(4, Math.max(0, Math.floor(Math.log2(bytes) / 10)));
  return `${formatNumber(bytes / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

const formatTick = (value) => Number(value.toPrecision(6)).toLocaleString("en-US", {maximumSignificantDigits: 6});
const formatShare = (share) => `${(100 * share).toFixed(1)}%`;
const formatDay = (run) => run.date.slice(0, 10);
const minuteOf = (run) => run?.date.slice(0, 16);
const sharesMinute = (run) => [-1, 1].some((step) => minuteOf(run.machine.runs[run.index + step]) === minuteOf(run));
const formatMoment = (run) => run.date.slice(0, sharesMinute(run) ? 19 : 16).replace("T", " ");
const counted = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
const shortRevision = (run) => run.revision.replace(/^([0-9a-f]{8})[0-9a-f]{4,}(?=$|-)/, "$1");
const describeRun = (run) => [formatMoment(run), shortRevision(run)].filter(Boolean).join(" · ") || run.file;
