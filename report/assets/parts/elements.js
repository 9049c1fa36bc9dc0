// Building blocks. A string always becomes a text node: nothing here parses markup.

function el(name, attributes, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = Object.assign(document.createElement(tag), attributes);
  node.classList.add(...classes);
  fill(node, children);
  return node;
}

function fill(node, ...children) {
  node.replaceChildren(...children.flat(Infinity).filter((child) => child != null && child !== false));
}

function card(id, title, note, ...children) {
  const heading = el("header", {}, el("h2", {}, title), note && el("p.note", {}, note));
  return el("section.card", { id }, heading, children);
}

const empty = (text) => el("p.empty", {}, text);

const tag = (text, tone) => el(`span.tag.${tone}`, {}, text);

const userText = (text) => text && el("span.name", {}, text);

const hashOf = (parameters) => `#${new URLSearchParams(parameters)}`;

const link = (parameters, ...children) => el("a", { href: hashOf(parameters) }, children);

const meterLink = (meter) => meter && link({ meter }, userText(meter));

const choice = (content, isChosen, onclick) => el("button.choice", { onclick, ariaPressed: String(isChosen) }, content);

// A word that explains itself when it is clicked, tapped or pressed. The note floats, so nothing moves.
function term(name, text = name) {
  const onclick = ({ currentTarget: button }) => {
    const note = el("p.definition", { popover: "auto", role: "status" }, el("strong", {}, name), TERMS[name]);
    note.ontoggle = ({ newState }) => newState === "closed" && note.remove();
    document.body.append(note);
    note.showPopover();
    const { left, top, bottom } = button.getBoundingClientRect();
    const fitsBelow = bottom + note.offsetHeight + 12 < innerHeight;
    note.style.left = `${scrollX + Math.max(8, Math.min(left, document.body.clientWidth - note.offsetWidth - 8))}px`;
    note.style.top = `${scrollY + (fitsBelow ? bottom + 6 : top - note.offsetHeight - 6)}px`;
    addEventListener("keydown", () => note.remove(), { once: true });
  };
  return el(
    "button.term",
    { onclick, title: TERMS[name], ariaLabel: text === "?" ? `What “${name}” means` : null },
    text,
  );
}

// A column is { label, cell(row) }, and may have a `kind` for its style and a `heading` to show.
// On a phone each row of a wide table is a card, and each cell shows its label.
function table(columns, rows) {
  const cell = (name, { kind }, content) => el(kind ? `${name}.${kind}` : name, {}, content ?? UNKNOWN);
  const labelled = (column, row) => {
    const node = cell("td", column, column.cell(row));
    node.dataset.label = column.label;
    return node;
  };
  const head = columns.map((column) =>
    Object.assign(cell("th", column, column.heading ?? column.label), { ariaSort: column.order }),
  );
  const body = rows.map((row) =>
    el(
      "tr",
      {},
      columns.map((column) => labelled(column, row)),
    ),
  );
  columns.forEach(({ kind }, at) => kind === "number" && alignPoints(body.map((line) => line.cells[at])));
  const isWide = columns.length > 4 || body.some((line) => line.textContent.length > 40);
  return el(
    "div.scroll",
    {},
    el(isWide ? "table.wide" : "table", {}, el("thead", {}, el("tr", {}, head)), el("tbody", {}, body)),
  );
}

// Amounts are exact, and so differ in their decimals. Space on the right lines their points up.
function alignPoints(cells) {
  const widths = cells.map((cell) => Math.max(0, (cell.textContent.match(/\.\d{1,6}$/)?.[0].length ?? 0) - 0.55));
  const widest = Math.max(...widths);
  cells.forEach((cell, at) => cell.style.setProperty("--absent", `${widest - widths[at]}ch`));
}

// A node that is drawn again only when its value changes. The focus stays on the same control.
function region(name, draw) {
  const node = el(name, {});
  const controls = () => [...node.querySelectorAll("a, button, input")];
  let drawn, retry;
  node.show = (value) => {
    const text = JSON.stringify(value ?? null);
    clearTimeout(retry);
    if (text === drawn) return;
    // A click is lost if its target is replaced while the button is down.
    if (node.matches(":active")) return void (retry = setTimeout(node.show, 50, value));
    const focused = controls().indexOf(document.activeElement);
    const scrolled = node.scrollTop;
    drawn = text;
    fill(node, draw(value));
    node.scrollTop = scrolled;
    controls()[focused]?.focus({ preventScroll: true });
  };
  return node;
}

// A node with `show(status)`, which is called again as figures arrive.
const panel = (node, show) => Object.assign(node, { show });

const showAll = (panels, status) => Promise.all(panels.map((each) => each.show(status)));

function tiles(all) {
  const tile = ({ label, value, note, to }) =>
    el(
      to ? "a.card.tile" : "div.card.tile",
      to && { href: hashOf(to) },
      el("h2", {}, label),
      el("strong", {}, value),
      el("p.note", {}, note),
    );
  return all.filter(Boolean).map(tile);
}

function copyable(text) {
  const code = el("code", {}, text);
  const copy = async ({ target }) => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(text);
      target.textContent = "Copied";
    } catch {
      target.textContent = "Selected"; // only a secure page may write to the clipboard
    }
    setTimeout(() => (target.textContent = "Copy"), 1500);
  };
  return el("div.command", {}, code, el("button.plain", { onclick: copy }, "Copy"));
}
