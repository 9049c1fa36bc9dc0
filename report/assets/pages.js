// The pages, each made of panels.

function overviewPage(kind) {
  const [headline, totals] = [headlinePanel(), totalsPanel(kind === "live" ? 168 : Infinity)];
  const stream = [latenessPanel(), partitionsPanel()];
  const lists = [
    attentionPanel("silent", "Silent", "No good reading for a day, and none in the newest window."),
    attentionPanel("stuck", "Stuck", "Still reporting, but with no use for a week."),
    attentionPanel("flowing", "Flowing", "Use in every window for a day: perhaps a leak."),
  ];
  const verdicts = [alertsPanel(), rejectionsPanel(), breaksPanel()];
  const node = el("div.page", {}, headline, totals, el("div.row", {}, stream), el("div.row.thirds", {}, lists), verdicts);
  return panel(node, (view) => [headline, totals, ...stream, ...lists, ...verdicts].forEach((each) => each.show(view)));
}

function meterPage(meter, source) {
  const flags = region("span", (names) => names.map((name) => tag(name, "revised")));
  const heading = el("div.heading", {}, el("a", { href: "#" }, "← Overview"), el("h1", {}, meter), flags);
  const [series, verdicts] = [el("div.page", {}), [alertsPanel(), rejectionsPanel(), breaksPanel()]];
  const none = el("section.card", { hidden: true }, empty(source.absence));
  return panel(el("div.page", {}, heading, none, series, verdicts), async (view) => {
    const own = await source.meter(meter);
    if (!series.isConnected) return;
    const isListed = (name) => view.attention?.[name]?.rows.some((row) => row.meter === meter);
    flags.show(["silent", "stuck", "flowing"].filter(isListed));
    none.hidden = own.lines.length > 0;
    if (series.children.length !== own.lines.length) {
      discardCharts(series);
      fill(series, own.lines.map(seriesPanel));
    }
    own.lines.forEach((line, at) => series.children[at].show(line, own.axis, view.settings.window));
    verdicts.forEach((each) => {
      each.hidden = own[each.id].count === 0;
      each.show(own);
    });
  });
}

// A study's or a chaos run's findings, and below them the figures of one run, if it came to any.
function findingsPage() {
  const [node, figures] = [el("div.page", {}), overviewPage("result")];
  return panel(el("div.page", {}, node, figures), (view) => {
    const { title, sections, has_passed: hasPassed, figures_title: figuresTitle } = view.findings;
    discardCharts(node);
    const outcome = hasPassed != null && (hasPassed ? tag("Passed", "measured") : tag("Failed", "revised"));
    fill(node, el("div.heading", {}, el("h1", {}, title), outcome));
    sections.forEach((section, at) => {
      const columns = section.columns.map(([name, isNumber], n) => [name, (row) => row[n], isNumber ? "number" : "prose"]);
      const boxes = section.charts.map((column) => chartBox("medium", section.columns[column][0]));
      const rows = el("div.scroll.high", {}, section.rows.length ? table(columns, section.rows) : empty("None."), listedNote(section));
      node.append(card(`section-${at}`, section.title, section.note, el("div.row.thirds", {}, boxes), rows));
      section.charts.forEach((column, n) => boxes[n].draw(findingsChart(section, column)));
    });
    figures.hidden = !view.totals;
    if (figures.hidden) return;
    node.append(el("h1", {}, figuresTitle));
    figures.show(view);
  });
}

function findingsChart({ columns, rows, labels, labelled_by: labelledBy }, column) {
  const name = columns[column][0];
  return {
    labels: labels.map((label) => label.match(/\S.{0,11}(?= |$)|\S+/g) ?? ""), // in short lines
    datasets: [{ data: rows.map((row) => amountNumber(row[column])), backgroundColor: colour("measured"), minBarLength: 2 }],
    title: (at) => labels[at],
    lines: (at) => `${name}: ${rows[at][column] ?? UNKNOWN}`,
    x: { title: axisTitle(labelledBy), ticks: { color: colour("muted"), font: { size: 11 }, autoSkip: rows.length > 12 } },
    y: { title: axisTitle(name) },
  };
}
