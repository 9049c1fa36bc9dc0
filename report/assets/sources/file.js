// The source of report.html: the tables that are packed into it. See server.js for what a source does.

function fileSource({ tables: packed = {}, advice, ...status }) {
  const tables = Object.fromEntries(Object.entries(packed).map(([name, table]) => [name, packedTable(table)]));
  const answers = new Map();

  async function consumptionOf(meter) {
    const own = async (name) => ((await tables[name]?.rows()) ?? []).filter((row) => row.meter === meter);
    const key = (row) => JSON.stringify([row.register, row.unit, row.window_start]);
    const earlier = new Map(
      (await own("changes")).filter((row) => row.difference !== "0").map((row) => [key(row), row.old_consumption]),
    );
    const rows = (await Promise.all((await own("meters")).map((series) => seriesRows(tables, series)))).flat();
    return rows.map((row) => ({ ...row, was: earlier.get(key(row)) ?? null }));
  }

  async function find(name, query) {
    if (name !== "consumption") return queried(name, await tables[name].rows(), tables[name].types, query);
    const types = { window_start: "time", consumption: "number", index_end: "number" };
    return queried(name, await consumptionOf(query.meter), types, query);
  }

  // The latest answers are kept, so that turning a page does not sort again.
  function matching(name, query) {
    const key = JSON.stringify([name, query]);
    if (answers.size > MOST_ANSWERS_KEPT) answers.clear();
    if (!answers.has(key)) answers.set(key, find(name, given(query)));
    return answers.get(key);
  }

  const whyOf = (name, row) => advice.why[name]?.[row.reason ?? row.kind];

  async function list(name, { offset = 0, limit, ...query }) {
    const { rows, counts } = await matching(name, query);
    const page = rows.slice(offset, offset + limit);
    return {
      rows: name in advice.why ? page.map((row) => ({ ...row, why: whyOf(name, row) })) : page,
      count: rows.length,
      counts,
    };
  }

  async function download(name, query) {
    const { rows } = await matching(name, query);
    const columns = Object.keys(rows[0] ?? tables[name].types).filter((column) => column !== "first_row");
    const lines = [csvLine(columns), ...rows.map((row) => csvLine(columns.map((column) => guarded(row[column]))))];
    const href = URL.createObjectURL(new Blob(lines, { type: "text/csv" }));
    el("a", { href, download: `${name}.csv` }).click();
    setTimeout(() => URL.revokeObjectURL(href), MINUTE_MS);
  }

  // A result has no readings, so the windows stand in for a reading's neighbours.
  async function details(name, row) {
    const atMs = Date.parse(row.at ?? row.at_after ?? row.since);
    const series = { meter: row.meter, register: row.register ?? "" };
    const { rows } = row.meter && tables.consumption && atMs ? await matching("consumption", series) : { rows: [] };
    const earlier = rows.filter((each) => Date.parse(each.window_end) < atMs).length;
    const applies = (offer) => row[offer.at] && !(offer.only_open && row.until) && row.value !== offer.ruling;
    const offers = (advice.offers[name]?.[row.reason ?? row.kind ?? row.fact] ?? []).filter(applies);
    const correction = ({ at, ruling, why, names_index: namesIndex }) =>
      `${advice.heading}\n${csvLine([row.meter, row[at], ruling, "", why, row.register, namesIndex ? row.index : ""])}`;
    return {
      why: whyOf(name, row),
      figures: rows.slice(Math.max(0, earlier - 2), earlier + 3),
      rulings: offers.map((offer) => ({ when: offer.when, correction: correction(offer) })),
    };
  }

  const lists = Object.keys(tables).filter((name) => name in LISTS);
  return {
    isLive: false,
    mostRows: Infinity,
    status: async () => ({ ...status, ready: true, lists }),
    list,
    download,
    details,
  };
}

// As in the result files, text that a spreadsheet would run gets an apostrophe.
function guarded(value) {
  const text = String(value ?? "");
  return /^'*[\t\r]|^['\s]*[=+@-]/.test(text) && !/^[+-]?\d+(\.\d+)?$/.test(text) ? `'${text}` : text;
}

function csvLine(texts) {
  const cell = (text) => (/[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text);
  return `${texts.map(cell).join(",")}\n`;
}
