// Reads what report/packing.py and report/meters.py have packed.

async function unpackedBlock(text) {
  const binary = atob(text);
  const bytes = new Uint8Array(binary.length);
  for (let at = 0; at < bytes.length; at++) bytes[at] = binary.charCodeAt(at);
  const columns = await new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"))).json();
  const names = Object.keys(columns);
  return columns[names[0]].map((_, at) => {
    const row = {};
    for (const name of names) row[name] = columns[name][at];
    return row;
  });
}

// A block is unpacked when one of its rows is first needed.
function packedTable({ types, count, block_rows: blockRows, blocks }) {
  const unpacked = [];
  let whole;
  async function slice(start, length) {
    const [first, end] = [Math.floor(start / blockRows), Math.ceil((start + length) / blockRows)];
    const parts = blocks.slice(first, end).map((text, at) => (unpacked[first + at] ??= unpackedBlock(text)));
    return (await Promise.all(parts)).flat().slice(start % blockRows, (start % blockRows) + length);
  }
  return { types, slice, rows: () => (whole ??= slice(0, count)) };
}

// The rows of one series in `meters`, as the consumption file has them.
async function seriesRows(tables, { meter, register, unit, first_row: firstRow, windows: length }) {
  if (firstRow == null) return [];
  const [windows, differences] = await Promise.all([tables.windows.rows(), tables.consumption.slice(firstRow, length)]);
  let [place, index] = [0, null];
  return differences.map((row) => {
    const used = BigInt(row.consumption_micro);
    place += row.step;
    index = row.index_micro == null ? null : (index ?? 0n) + used + BigInt(row.index_micro);
    const figures = {
      consumption: fromMicro(used),
      quality: QUALITIES[row.quality],
      index_end: index == null ? null : fromMicro(index),
    };
    return { meter, register, unit, ...windows[place], ...figures };
  });
}
