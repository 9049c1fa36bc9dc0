// What only a stream has: its backlog, its partitions, and the lateness of its readings.

const RECENT_MOVE_S = 120;

function backlogTile({ backlog, state }) {
  if (!backlog) return { label: "Behind by", value: UNKNOWN, note: "not known yet" };
  const { records, seconds, trend, catch_up_seconds: left } = backlog;
  const trends = {
    gaining: left == null ? "gaining" : `gaining: about ${spanText(left)} to go`,
    steady: "not gaining",
    losing: "falling further behind",
  };
  const outlook = state === "live" ? "keeping up" : state === "no_worker" ? "a partition has no worker" : trends[trend];
  const note = [
    records === 1 ? "record" : "records",
    state !== "live" && seconds >= 1 && `or ${spanText(seconds)}`,
    outlook,
  ];
  return { label: "Behind by", value: countText(records), note: note.filter(Boolean).join(", ") };
}

const withCode = (text) => text?.split("`").map((part, at) => (at % 2 ? el("code", {}, part) : part));

function partitionsPanel() {
  const owner = ({ owner, previous_owner: previous, moved_seconds_ago: ago }) => [
    owner ? userText(owner) : tag("no worker", "attention"),
    previous && previous !== owner && ago < RECENT_MOVE_S ? [" ", tag(`moved from ${previous}`, "caution")] : null,
  ];
  const toTheMinute = ({ watermark }) => momentText(watermark?.replace(/:\d\d(\.\d+)?(?=[+-])/, ":00"));
  const explained = (column, name) => ({ ...column, heading: term(name, column.label) });
  const columns = [
    explained(countColumn("partition", "Partition", { kind: "text" }), "partition"),
    ...(source.isLive
      ? [{ label: "Worker", kind: "text", cell: owner }, explained(countColumn("lag", "Lag"), "lag")]
      : []),
    countColumn("records", "Records"),
    explained(timeColumn("watermark", "Watermark", { cell: toTheMinute }), "watermark"),
    explained(timeColumn("closed", "Closed up to"), "closed"),
  ];
  const [rows, hint] = [region("div", (partitions) => table(columns, partitions)), region("p.notice", withCode)];
  const node = card("partitions", "Partitions", null, hint, rows);
  return panel(node, (status) => {
    node.hidden = !status.partitions?.length;
    rows.show(status.partitions ?? []);
    hint.show(status.hint);
  });
}

function latenessPanel() {
  const [chart, summary] = [chartBox("medium", "Readings by lateness"), el("span", {})];
  const node = card("lateness", term("lateness", "Lateness"), [summary, term("grace"), "."], chart);
  return panel(node, ({ lateness }) => {
    const sum = (counts) => counts.reduce((total, count) => total + count, 0);
    node.hidden = !lateness || !sum(lateness.counts);
    if (node.hidden) return;
    const [late, all] = [sum(lateness.counts.slice(lateness.grace_bin + 1)), sum(lateness.counts)];
    fill(summary, `${countText(late)} of the stream's ${plural(all, "reading")} came after the `);
    chart.draw(latenessChart(lateness, all));
  });
}

function latenessChart({ edges, counts, grace_bin: graceBin }, total) {
  const name = (at) => {
    if (at === 0) return "By the end of their window";
    return `Over ${edges[at - 1]}${at < edges.length ? ` and up to ${edges[at]}` : ""} after their window`;
  };
  const bars = {
    data: counts.map((count) => count || null),
    backgroundColor: counts.map((_, at) => colour(at > graceBin ? "caution" : "measured")),
  };
  const decades = ({ max }) => Array.from({ length: Math.floor(Math.log10(max)) + 1 }, (_, n) => ({ value: 10 ** n }));
  return {
    labels: ["on time", ...edges.slice(1).map((edge) => `≤${edge}`), "later"],
    datasets: [bars],
    describe: (at) => [name(at), `${plural(counts[at], "reading")}, ${((100 * counts[at]) / total).toFixed(2)}%`],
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
