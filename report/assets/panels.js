// The panels. Each is a node with `show(view)`, which may be called again as figures arrive.

const QUALITY_LEGEND = [
  ["measured", "Measured"],
  ["estimated", "Estimated"],
  ["partial", "Partial"],
  ["doubtful", "Doubtful"],
  ["revised", "Revised from"],
  ["unknown", "No figure"],
];
const RANGES = [48, 168, 720];

function panel(node, show) {
  return Object.assign(node, { show });
}

function headlinePanel() {
  const tile = ([label, value, note]) =>
    el("div.card.tile", {}, el("h2", {}, label), el("strong", {}, value), el("p.note", {}, note));
  const tiles = region("div.tiles", (all) => all.map(tile));
  return panel(el("div", { id: "headline" }, tiles), ({ fates, attention, ...view }) => {
    const lists = ["silent", "stuck", "flowing"].filter((name) => attention?.[name]);
    const lags = view.partitions?.map((row) => row.lag) ?? [];
    const workers = new Set(view.partitions?.map((row) => row.owner).filter(Boolean));
    const lag = [
      "Lag",
      countText(lags.reduce((sum, each) => sum + each, 0)),
      `records, with ${plural(workers.size, "worker")}`,
    ];
    tiles.show([
      ["Meters with figures", countText(view.meter_count), attention ? `up to ${momentText(attention.until)}` : ""],
      ["Readings used", countText(fates.used), `${countText(fates.repeated)} repeated, ${countText(fates.too_late)} too late`],
      ["Rejected", countText(fates.rejected), `and ${plural(view.breaks.count, "break")}, ${plural(view.alerts.count, "alert")}`],
      [
        "To look at",
        countText(attention && lists.reduce((sum, name) => sum + attention[name].count, 0)),
        lists.map((name) => `${countText(attention[name].count)} ${name}`).join(", "),
      ],
      ...(view.kind === "live" ? [lag] : []),
    ]);
  });
}

function totalsPanel(range) {
  let view, measureName, regionName;
  const choose = (change) => () => (change(), show(view));
  const figures = chartBox("tall", "Consumption in each window");
  const coverage = chartBox("short", "Meters in each total");
  const heading = region("div.heading", ([name, sum, note]) => [
    el("h3.name", {}, name),
    el("strong", {}, sum),
    el("span.note", {}, note),
  ]);
  const controls = region("div.controls", ({ names, chosen, ranges }) => [
    names.length > 1 &&
      el("div.choices", {}, names.map((name, at) => choice(measureText(name), at === chosen, choose(() => (measureName = name))))),
    ranges.length > 1 &&
      el("div.choices", {}, ranges.map(([text, size, isChosen]) => choice(text, isChosen, choose(() => (range = size))))),
  ]);
  const regions = region("nav.regions", ({ lines, chosen, length, from }) =>
    lines.map((line) => {
      const name = el("span.name", { title: line.region ?? "" }, line.region ?? "All regions");
      const parts = [name, el("span.number.muted", {}, amountText(line.sum)), sparkline(pointsOf(line, length).slice(from))];
      return choice(parts, line.region === chosen, choose(() => (regionName = line.region)));
    }),
  );
  const leftOut = el("p.note", {});
  const key = legend(...QUALITY_LEGEND, ["open", "Not complete"]);
  const body = el("div.totals", {}, regions, el("div", {}, el("div.bar", {}, heading, controls), figures, coverage, key, leftOut));
  const none = empty("No window has a figure yet.");
  const note = "A bar has the colour of most of its meters, and its cap that of the least certain.";

  function show(next) {
    view = next;
    const { axis, measures, since, ...left } = view.totals;
    [none.hidden, body.hidden] = [measures.length > 0, measures.length === 0];
    if (body.hidden) return;
    const chosen = Math.max(0, measures.findIndex((m) => measureName && measureText(m) === measureText(measureName)));
    const { lines, unit } = measures[chosen];
    const line = lines.find((each) => each.region === regionName) ?? lines[0];
    const [from, size] = [Math.max(0, axis.length - range), view.settings.window];
    const points = pointsOf(line, axis.length).slice(from);
    const ranges = RANGES.filter((each) => each < axis.length).map((each) => [`Last ${each}`, each, each === range]);
    ranges.push([`${axis[0] === since ? "All" : "Last"} ${countText(axis.length)}`, Infinity, from === 0]);
    controls.show({ names: measures.map(({ commodity, register, unit }) => ({ commodity, register, unit })), chosen, ranges });
    regions.show({ lines, chosen: line.region, length: axis.length, from });
    heading.show([line.region ?? "All regions", `${amountText(line.sum)} ${unit}`, `since ${windowText(since, size)}`]);
    figures.draw(consumptionChart(axis.slice(from), points, unit, size, coverageLines));
    coverage.draw(coverageChart(axis.slice(from), points, size));
    fill(
      leftOut,
      left.regions_left_out > 0 && `Not listed: ${plural(left.regions_left_out, "smaller region")}, which "All regions" includes. `,
      left.measures_left_out > 0 && `Not shown: ${plural(left.measures_left_out, "rarer register")}.`,
    );
  }
  return panel(card("totals", "Consumption by region", note, none, body), show);
}

function latenessPanel() {
  const chart = chartBox("medium", "Readings by lateness");
  const summary = el("p.note", {});
  const node = card("lateness", "Lateness", "From a window's end to the arrival of its readings.", chart, summary);
  return panel(node, ({ lateness }) => {
    node.hidden = !lateness;
    if (!lateness) return;
    const sum = (counts) => counts.reduce((total, count) => total + count, 0);
    const [late, all] = [sum(lateness.counts.slice(lateness.grace_bin + 1)), sum(lateness.counts)];
    fill(summary, `${countText(late)} of ${plural(all, "reading")} came after the grace (${((100 * late) / all).toFixed(2)}%).`);
    chart.draw(latenessChart(lateness));
  });
}

function partitionsPanel() {
  const rows = region("div.scroll", ({ partitions, isLive }) => {
    const owner = ["Owner", (row) => row.owner ?? tag("none", "revised")];
    const lag = ["Lag", (row) => countText(row.lag), "number"];
    const columns = [
      ["#", (row) => String(row.partition)],
      ...(isLive ? [owner, lag] : []),
      ["Records", (row) => countText(row.records), "number"],
      ["Watermark", (row) => momentText(row.clock)],
      ["Closed up to", (row) => momentText(row.closed)],
    ];
    return table(columns, partitions ?? []);
  });
  const node = card("partitions", "Partitions", "Records and watermark are as of each one's last close or tick.", rows);
  return panel(node, ({ partitions, kind }) => {
    node.hidden = !partitions;
    rows.show({ partitions, isLive: kind === "live" });
  });
}

const listedNote = ({ count, rows }) => count > rows.length && el("p.note", {}, `${rows.length} of ${countText(count)} are listed.`);

function attentionPanel(name, title, note) {
  const columns = [
    ["Meter", meterLink],
    ["Since", (row) => momentText(row.since)],
    ["For", (row) => spanText(row.for_ms), "number"],
  ];
  const rows = region("div.scroll.low", (list) => {
    if (typeof list === "string") return empty(list);
    return list.count ? [table(columns, list.rows), listedNote(list)] : empty("None.");
  });
  return panel(card(name, title, note, rows), ({ attention }) =>
    rows.show(attention ? (attention[name] ?? "This needs windows of an hour or less.") : "Not known yet."),
  );
}

const cutShortNote = (isCut) => isCut && el("p.note", {}, "Only the most recently published are held. An export has all.");

// A list of rejections, breaks or alerts, below their counts by reason if it has any.
function verdictsPanel(name, title, note, columns) {
  const reasons = region("div.reasons", (counts) =>
    counts.map(([reason, count]) =>
      el("div", {}, el("span", {}, reason), el("strong", {}, countText(count)), el("progress", { max: counts[0][1], value: count })),
    ),
  );
  const rows = region("div.scroll", ([list, isCut]) =>
    list.count ? [table(columns, list.rows), listedNote(list), cutShortNote(isCut)] : empty("None."),
  );
  return panel(card(name, title, note, reasons, rows), (view) => {
    reasons.show(view[name].reasons ?? []);
    rows.show([view[name], view.cut_short?.includes(name) ?? false]);
  });
}

function alertsPanel() {
  const columns = [
    ["Meter", meterLink],
    ["Kind", (row) => tag(row.kind, "doubtful")],
    ["Since", (row) => momentText(row.since)],
    ["Until", (row) => (row.until ? momentText(row.until) : tag("open", "revised"))],
    ["What was seen", (row) => [el("div.detail", {}, row.detail), command(row.command)], "wide"],
  ];
  const note = "A surge is booked. If it was an exchange, “baseline” takes it out. After a slip, use “baseline” and a multiplier only if the scale has changed for good.";
  return verdictsPanel("alerts", "Alerts", note, columns);
}

function rejectionsPanel() {
  const columns = [
    ["Meter", meterLink],
    ["Time", (row) => el("span", { title: row.at ?? "" }, /^\d{4}-\d\d-\d\dT/.test(row.at) ? momentText(row.at) : (row.at ?? UNKNOWN))],
    ["Index", (row) => row.index, "number"],
    ["Reason", (row) => tag(row.reason, "estimated")],
    ["Origin", (row) => row.origin && el("span.name", { title: row.origin }, row.origin)],
    ["To overrule, or what was wrong", (row) => command(row.command) || (row.detail ?? (row.reason === "slip" ? "See the meter’s slip alert." : "")), "wide"],
  ];
  const note = "“accept” takes a reading as it stands. “baseline” counts on from it without booking the step. With no broker, put rulings in a --corrections file.";
  return verdictsPanel("rejected", "Rejected readings", note, columns);
}

function breaksPanel() {
  const columns = [
    ["Meter", meterLink],
    ["Kind", (row) => tag(row.kind, row.kind === "return" ? "estimated" : "partial")],
    ["Time", (row) => el("span", { title: `${row.at_before} to ${row.at_after}` }, momentText(row.at_after))],
    ["Index before", (row) => amountText(row.index_before), "number"],
    ["After", (row) => amountText(row.index_after), "number"],
    ["To overrule", (row) => command(row.command), "wide"],
  ];
  const note = "The span across a break is not booked, except for a return, which puts the total right. “accept” books a jump, and “void” discards a false restart.";
  return verdictsPanel("breaks", "Breaks", note, columns);
}

function seriesPanel() {
  const chart = chartBox("tall", "The meter's consumption in each window");
  const heading = el("div.heading", {});
  const rows = region("div.scroll", ({ points, size }) => {
    const columns = [
      ["Window", (point) => el("span", { title: point.start }, windowText(point.start, size))],
      ["Quality", (point) => tag(point.quality, point.quality)],
      ["Consumption", (point) => amountText(point.consumption), "number"],
      ["Revised from", (point) => (point.was == null ? "" : amountText(point.was)), "number"],
      ["Index at its end", (point) => amountText(point.index_end), "number"],
    ];
    return points.length ? table(columns, points) : empty("It has no figure in these windows.");
  });
  return panel(el("section.card.series", {}, heading, chart, legend(...QUALITY_LEGEND), rows), (line, axis, size) => {
    const points = pointsOf(line, axis.length);
    const note = `in ${line.region}, from ${windowText(axis[0], size)}`;
    fill(heading, el("h3.name", {}, measureText(line)), el("span.note", {}, note));
    chart.draw(consumptionChart(axis, points, line.unit, size, (point) => [point.quality]));
    rows.show({ points: points.flatMap((point, at) => (point ? [{ ...point, start: axis[at] }] : [])).reverse(), size });
  });
}
