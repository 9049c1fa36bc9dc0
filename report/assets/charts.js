// Charts, drawn by Chart.js on a canvas, where a name cannot be markup. Null is a gap, never 0.

const colour = (tone) => getComputedStyle(document.body).getPropertyValue(`--${tone}`).trim();

// Marks that a bar cannot make: a band for each unknown figure, and a line at the grace.
const marks = {
  id: "marks",
  beforeDatasetsDraw({ ctx, chartArea: area, scales: { x }, data }, _, { unknown = [] }) {
    const width = area.width / data.labels.length;
    ctx.fillStyle = colour("unknown");
    for (const at of unknown) ctx.fillRect(x.getPixelForValue(at) - width / 2, area.top, width, area.height);
  },
  afterDatasetsDraw({ ctx, chartArea: area, data }, _, { after, label }) {
    if (after == null) return;
    const x = area.left + (area.width * (after + 1)) / data.labels.length;
    const isLeft = x < area.left + area.width * 0.75;
    ctx.save();
    ctx.strokeStyle = ctx.fillStyle = colour("text");
    ctx.setLineDash([4, 3]);
    ctx.beginPath();
    ctx.moveTo(x, area.top);
    ctx.lineTo(x, area.bottom);
    ctx.stroke();
    Object.assign(ctx, { font: `600 12px ${Chart.defaults.font.family}`, textAlign: isLeft ? "left" : "right" });
    ctx.fillText(label, x + (isLeft ? 6 : -6), area.top + 12);
    ctx.restore();
  },
};

function chartBox(size, description) {
  const canvas = el("canvas", { role: "img", ariaLabel: description });
  const box = el(`div.chart.${size}`, {}, canvas);
  let chart;
  box.draw = ({ labels, datasets, title, lines, x = {}, y = {}, marked = {} }) => {
    Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
    const ticks = { color: colour("muted"), maxRotation: 0, autoSkipPadding: 28 };
    const options = {
      animation: false,
      locale: "en",
      maintainAspectRatio: false,
      layout: { autoPadding: false, padding: { right: x.title || marked.label ? 0 : 32 } },
      interaction: { mode: "index", intersect: false },
      datasets: { bar: { categoryPercentage: 1, barPercentage: labels.length > 250 ? 1 : 0.8, maxBarThickness: 72 } },
      scales: {
        x: { stacked: true, grid: { display: false }, ticks: { ...ticks, sampleSize: 8 }, ...x },
        y: {
          beginAtZero: true,
          border: { display: false },
          grid: { color: colour("line") },
          afterFit: (scale) => (scale.width = Math.max(scale.width, 84)), // charts line up
          ...y,
          ticks: { color: ticks.color, maxTicksLimit: 6, ...y.ticks },
        },
      },
      plugins: {
        marks: marked,
        legend: { display: false },
        tooltip: {
          displayColors: false,
          padding: 10,
          filter: (_, place) => place === 0,
          callbacks: { title: ([item]) => item && title(item.dataIndex), label: (item) => lines(item.dataIndex) },
        },
      },
    };
    const data = { labels, datasets };
    chart ??= new Chart(canvas, { type: "bar", plugins: [marks] });
    Object.assign(chart, { data, options }).update();
  };
  return box;
}

function discardCharts(node) {
  node.querySelectorAll("canvas").forEach((canvas) => Chart.getChart(canvas)?.destroy());
}

const axisTitle = (text) => ({ display: true, text, color: colour("muted") });

// A line's sparse lists as one point, or null, for each place on the axis.
function pointsOf(line, length) {
  const points = Array(length).fill(null);
  const names = Object.keys(line).filter((name) => Array.isArray(line[name]));
  line.at?.forEach((at, row) => (points[at] = Object.fromEntries(names.map((n) => [n, line[n][row]]))));
  return points;
}

// From the most certain to the least.
const QUALITIES = ["measured", "estimated", "partial", "doubtful"];

// The quality of most of a figure's meters, and that of its least certain one.
function tonesOf(point) {
  if (point.complete === false) return ["open", "open"];
  if (point.quality) return [point.quality, point.quality];
  const present = [...QUALITIES].reverse().filter((name) => point[name]);
  return [present.reduce((most, name) => (point[name] > point[most] ? name : most)), present[0]];
}

function overWindows(axis, size) {
  const title = (at) => `${windowText(axis[at], size)} (UTC${axis[at].slice(-6)})`;
  return { labels: axis.map((iso) => windowText(iso, size).split(" ")), title };
}

function consumptionChart(axis, points, unit, size, details) {
  const tones = Object.fromEntries([...QUALITIES, "open"].map((t) => [t, colour(t)]));
  const bars = {
    data: points.map((point) => amountNumber(point?.consumption)),
    backgroundColor: points.map((point) => point && tones[tonesOf(point)[0]]),
    borderColor: points.map((point) => point && tones[tonesOf(point)[1]]),
    borderWidth: points.map((point) => ({ top: point && new Set(tonesOf(point)).size > 1 ? 5 : 0 })),
    minBarLength: 2, // so that a true zero shows
    order: 1,
  };
  const revisions = {
    type: "line",
    data: points.map((point) => amountNumber(point?.was)),
    showLine: false,
    pointStyle: "rectRot",
    pointRadius: points.length > 100 ? 3 : 4,
    backgroundColor: colour("revised"),
    borderColor: colour("card"),
  };
  const lines = (at) => {
    const point = points[at];
    if (!point) return ["No figure"];
    const was = point.was != null && `Revised from ${amountText(point.was)} ${unit}`;
    return [`${amountText(point.consumption)} ${unit}`, was, ...details(point)].filter(Boolean);
  };
  const unknown = points.flatMap((point, at) => (point ? [] : [at]));
  const y = { title: axisTitle(unit) };
  return { ...overWindows(axis, size), datasets: [bars, revisions], lines, y, marked: { unknown } };
}

const reportedBy = (point) => QUALITIES.reduce((sum, name) => sum + (point[name] ?? 0), 0);

function coverageLines(point) {
  if (!point) return ["No figure"];
  const expected = point.expected == null ? "" : ` of ${countText(point.expected)} expected`;
  const counts = QUALITIES.filter((name) => point[name]);
  return [
    plural(reportedBy(point), "meter") + expected,
    counts.map((name) => `${countText(point[name])} ${name}`).join(", "),
    point.complete ? null : "Some partitions have not closed this window",
  ].filter(Boolean);
}

function coverageChart(axis, points, size) {
  const datasets = QUALITIES.map((name) => ({
    data: points.map((point) => point?.[name] ?? null),
    backgroundColor: colour(name === "measured" ? "measured-soft" : name),
  }));
  const y = { stacked: true, title: axisTitle("meters"), ticks: { maxTicksLimit: 3, precision: 0 } };
  const lines = (at) => coverageLines(points[at]);
  return { ...overWindows(axis, size), datasets, lines, x: { display: false }, y };
}

function latenessChart({ edges, counts, grace_bin: graceBin }) {
  const total = counts.reduce((sum, count) => sum + count);
  const labels = ["on time", ...edges.slice(1).map((edge) => `≤${edge}`), "later"];
  const title = (at) => {
    if (at === 0) return "By the end of their window";
    return `Over ${edges[at - 1]}${at < edges.length ? ` and up to ${edges[at]}` : ""} after their window`;
  };
  const bars = {
    data: counts.map((count) => count || null),
    backgroundColor: counts.map((_, at) => colour(at > graceBin ? "revised" : "measured")),
  };
  const decades = ({ max }) => Array.from({ length: Math.floor(Math.log10(max)) + 1 }, (_, n) => ({ value: 10 ** n }));
  return {
    labels,
    title,
    datasets: [bars],
    lines: (at) => `${plural(counts[at], "reading")}, ${((100 * counts[at]) / total).toFixed(2)}%`,
    x: { ticks: { color: colour("muted"), autoSkip: false, font: { size: 11 } } },
    y: {
      type: "logarithmic",
      beginAtZero: false,
      min: 0.5,
      title: axisTitle("readings"),
      afterBuildTicks: (scale) => (scale.ticks = decades(scale)),
      ticks: { callback: countText },
    },
    marked: { after: graceBin, label: `grace ${edges[graceBin]}` },
  };
}

function sparkline(points) {
  const svg = (name, attributes) => {
    const node = document.createElementNS("http://www.w3.org/2000/svg", name);
    Object.entries(attributes).forEach(([key, value]) => node.setAttribute(key, value));
    return node;
  };
  const values = points.map((point) => (point?.complete ? Number(point.consumption) : null));
  const [least, most] = [Math.min(0, ...values), Math.max(0, ...values)];
  const step = (value, at) => {
    const place = `${at} ${19 - (18 * (value - least)) / (most - least || 1)}`;
    return value == null ? "" : values[at - 1] == null ? `M${place}h0` : `L${place}`;
  };
  const box = svg("svg", { viewBox: `0 0 ${Math.max(1, values.length - 1)} 20`, preserveAspectRatio: "none" });
  box.append(svg("path", { d: values.map(step).join("") }));
  return box;
}
