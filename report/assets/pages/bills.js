// The first page of the report of `meterstream bill`.

function billSumsTable(sums) {
  const amounts = LISTS.bills.columns.filter(({ name, kind }) => kind === "number" && name in sums[0]);
  const what = { label: "Of", kind: "text", cell: (row) => userText(measureText(row)) };
  return table([what, textColumn("band", "Band"), countColumn("lines", "Lines"), ...amounts], sums);
}

function billsPage(parameters) {
  const headline = region("div.tiles", (status) =>
    tiles([
      {
        label: "Accounts",
        value: countText(status.billed.accounts),
        note: status.billed.cycle && `in the cycle ${status.billed.cycle}`,
      },
      { label: "Lines", value: countText(status.counts.bills), note: "for each meter, register and band" },
      countTile(status, "review", "lines to look at before sending"),
      countTile(status, "unassigned", "lines that no account is billed for"),
      countTile(status, "alerts", `${countText(status.counts.open_alerts)} still open`),
    ]),
  );
  headline.id = "headline";
  const [sums, list] = [region("div", billSumsTable), listPage({ ...parameters, list: "bills" })];
  const summary = card("sums", "In all", null, sums);
  return panel(el("div.page", {}, headline, summary, list), (status) => {
    summary.hidden = !status.billed.sums.length;
    if (!summary.hidden) sums.show(status.billed.sums);
    return showAll([headline, list], status);
  });
}
