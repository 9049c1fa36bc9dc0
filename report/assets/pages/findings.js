// A study or a chaos run: the question, the answer, and the tables with their terms.

const MOST_NAMED_BARS = 12;

function findingsPage() {
  const node = el("div.page", {});
  return panel(node, ({ findings: { title, question, answer, sections, has_passed: hasPassed } }) => {
    const outcome = hasPassed != null && (hasPassed ? tag("Passed", "measured") : tag("Failed", "attention"));
    const lead = el("section.card.lead", {}, el("h2", {}, question), el("p.answer", {}, answer));
    discardCharts(node);
    fill(node, el("div.heading", {}, el("h1", {}, title), outcome), lead);
    sections.forEach((section, at) => {
      const columns = section.columns.map(([label, isNumber], n) => ({
        label,
        kind: isNumber ? "number" : "text",
        cell: (row) => (isNumber ? amountText(row[n]) : row[n]),
      }));
      const boxes = section.charts.map((n) => chartBox("tall", columns[n].label, { hasReadout: false }));
      const terms = el(
        "dl",
        {},
        section.terms.map(([word, meaning]) => el("div", {}, el("dt", {}, word), el("dd", {}, meaning))),
      );
      const rows = section.rows.length ? table(columns, section.rows) : empty("None.");
      rows.classList.toggle("low", section.rows.length > 30);
      node.append(card(`section-${at}`, section.title, section.note, rows, terms, el("div.row.thirds", {}, boxes)));
      section.charts.forEach((n, place) => boxes[place].draw(findingsChart(section, n)));
    });
  });
}

// The figures are in the table above. A few bars lie on their side, so that their names fit.
function findingsChart({ columns, rows, labels, labelled_by: labelledBy }, n) {
  const datasets = [
    { data: rows.map((row) => amountNumber(row[n])), backgroundColor: colour("measured"), minBarLength: 2 },
  ];
  const [names, values] = [{ title: axisTitle(labelledBy) }, { title: axisTitle(columns[n][0]) }];
  if (rows.length > MOST_NAMED_BARS) return { labels, datasets, x: names, y: values };
  const ticks = { color: colour("muted"), font: { size: 11 } };
  const scales = {
    x: { ...values, ticks: { ...ticks, maxTicksLimit: 5 }, grid: { color: colour("line") } },
    y: { ...names, ticks: { ...ticks, autoSkip: false }, grid: { display: false } },
  };
  return {
    labels: labels.map((label) => label.match(/\S.{0,22}(?= |$)|\S+/g) ?? ""),
    datasets,
    options: { indexAxis: "y", scales },
  };
}
