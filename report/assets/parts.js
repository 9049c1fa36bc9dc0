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

function card(name, title, note, ...children) {
  const heading = el("header", {}, el("h2", {}, title), note && el("p.note", {}, note));
  return el("section.card", { id: name }, heading, children);
}

const empty = (text) => el("p.empty", {}, text);

const tag = (text, tone) => el(`span.tag.${tone}`, {}, text);

// A column is [heading, cell of a row, optional class].
function table(columns, rows) {
  const cell = (name, kind, content) => el(kind ? `${name}.${kind}` : name, {}, content ?? UNKNOWN);
  const line = (row) => el("tr", {}, columns.map(([, of, kind]) => cell("td", kind, of(row))));
  const head = el("tr", {}, columns.map(([heading, , kind]) => cell("th", kind, heading)));
  return el("table", {}, el("thead", {}, head), el("tbody", {}, rows.map(line)));
}

// A node that is drawn again only when its value changes, and never from under a selection.
function region(name, draw) {
  const node = el(name, {});
  let drawn;
  node.show = (value) => {
    const text = JSON.stringify(value ?? null);
    const selection = getSelection();
    if (text === drawn || (!selection.isCollapsed && node.contains(selection.anchorNode))) return;
    const focused = [...node.querySelectorAll("a, button")].indexOf(document.activeElement);
    drawn = text;
    fill(node, draw(value));
    node.querySelectorAll("a, button")[focused]?.focus({ preventScroll: true });
  };
  return node;
}

const meterHash = (meter) => `#${new URLSearchParams({ meter })}`;

function meterLink({ meter, register }) {
  if (meter == null) return null;
  const link = el("a.name", { href: meterHash(meter), title: meter }, meter);
  return [link, register ? el("span.muted", {}, ` ${register}`) : null];
}

function command(text) {
  if (!text) return "";
  const code = el("code", {}, text);
  const copy = async ({ target }) => {
    // Browsers offer the clipboard only to secure pages. Elsewhere the text is left selected.
    if (!navigator.clipboard) return getSelection().selectAllChildren(code);
    await navigator.clipboard.writeText(text);
    target.textContent = "Copied";
    setTimeout(() => (target.textContent = "Copy"), 1500);
  };
  return el("div.command", {}, el("button", { onclick: copy }, "Copy"), code);
}

function legend(...entries) {
  const entry = ([tone, text]) => el("span", {}, el(`i.swatch.${tone}`, {}), text);
  return el("div.legend", {}, entries.map(entry));
}

function choice(text, isChosen, onclick) {
  return el("button.choice", { onclick, ariaPressed: String(isChosen) }, text);
}
