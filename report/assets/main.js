// Where the views come from, which page is shown, and the bar at the top.

const POLL_MS = 2000;
const PATIENCE_MS = 20_000;

async function ask(path, parameters) {
  const url = `api/${path}?${new URLSearchParams(parameters)}`;
  const response = await fetch(url, { signal: AbortSignal.timeout(PATIENCE_MS) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const serverSource = {
  absence: "The dashboard holds no figures for this meter. An export has every window.",
  meter: (id) => ask("meter", { id }),
  search: async (text) => (await ask("search", { text })).meters,
};

function fileSource({ meters, rejected, breaks, alerts }) {
  const own = (list, meter) => {
    const rows = list.rows.filter((row) => row.meter === meter);
    return { count: rows.length, rows, reasons: [] };
  };
  return {
    absence: "This report has no figures for this meter. It holds a few hundred meters, and the consumption file has all.",
    meter: (meter) => ({
      axis: meters.axis,
      lines: meters.lines.filter((line) => line.meter === meter),
      rejected: own(rejected, meter),
      breaks: own(breaks, meter),
      alerts: own(alerts, meter),
    }),
    search: (text) => [...new Set(meters.lines.map((line) => line.meter))].filter((m) => m.toLowerCase().includes(text.toLowerCase())),
  };
}

function searchBox(source) {
  const options = el("datalist", { id: "meters" });
  const input = el("input", { type: "search", placeholder: "Find a meter", ariaLabel: "Find a meter" });
  input.setAttribute("list", options.id);
  input.oninput = async () => {
    const text = input.value;
    const found = await source.search(text);
    if (text === input.value) fill(options, found.slice(0, 50).map((value) => el("option", { value })));
  };
  input.onchange = () => input.value && (location.hash = meterHash(input.value));
  return el("div.search", {}, input, options);
}

function settingsText({ name, settings }) {
  const calendar = settings ? [`by ${settings.window}`, settings.timezone] : [];
  return [name, ...calendar, settings?.grace && `grace ${settings.grace}`].filter(Boolean).join("  ·  ");
}

function stateTag({ problem, behind, partitions }) {
  if (problem) return tag("Waiting", "revised");
  if (partitions.some((row) => !row.owner)) return tag("Partitions without a worker", "revised");
  return behind ? tag("Catching up", "estimated") : tag("Live", "measured");
}

function start(view) {
  const isLive = view.kind === "live";
  const source = isLive ? serverSource : fileSource(view);
  const [settings, state, main] = [el("span.settings", {}), el("span", { id: "state" }), el("main", {})];
  const banner = el("p.banner", { role: "status" });
  const brand = el("a.brand", { href: "#" }, el("i", {}), "meterstream");
  const search = (isLive || view.meters) && searchBox(source);
  fill(document.body, el("header.top", {}, brand, settings, search, state), banner, main);
  const overview = view.findings ? findingsPage() : overviewPage(view.kind);
  let page;

  async function show() {
    const catchingUp = view.behind ? `Still reading ${plural(view.behind, "older record")}. Figures may be missing.` : "";
    const problem = view.problem ?? catchingUp;
    fill(settings, settingsText(view));
    fill(state, isLive && stateTag(view));
    Object.assign(banner, { textContent: problem, hidden: !problem });
    main.hidden = isLive && !view.totals;
    if (!main.hidden) await page.show(view);
  }

  function route() {
    const meter = new URLSearchParams(location.hash.slice(1)).get("meter");
    if (page !== overview) discardCharts(main);
    page = meter == null || !search ? overview : meterPage(meter, source);
    document.title = [meter ?? view.findings?.title, "meterstream"].filter(Boolean).join(" · ");
    fill(main, page);
    scrollTo(0, 0);
    return show();
  }

  async function poll() {
    try {
      if (document.hidden) return;
      view = await ask("overview").catch(() => ({ ...view, problem: "The dashboard is not answering. Trying again." }));
      await show();
    } finally {
      setTimeout(poll, POLL_MS);
    }
  }

  addEventListener("hashchange", route);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", show);
  route();
  if (isLive) setTimeout(poll, POLL_MS);
}

start(JSON.parse(document.getElementById("view").textContent));
