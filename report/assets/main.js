// The frame around the pages: the bar at the top, the banner, and which page the address names.

const POLL_MS = 2000;
const TABS = [
  "meters",
  "review",
  "unassigned",
  "alerts",
  "rejected",
  "breaks",
  "missing",
  "late",
  "changes",
  "balance",
];
const STATES = {
  live: ["Live", "measured"],
  behind: ["Behind", "caution"],
  loading: ["Loading", "caution"],
  restating: ["Restating", "caution"],
  no_worker: ["No worker", "attention"],
  waiting: ["Waiting", "attention"],
};

const view = JSON.parse(document.getElementById("view").textContent);
const source = view.kind === "live" ? serverSource() : fileSource(view);

function settingsLine({ name, settings }) {
  const calendar = settings ? [settings.window && ["by ", term("window", settings.window)], settings.timezone] : [];
  const parts = [userText(name), ...calendar, settings?.grace && [term("grace"), ` ${settings.grace}`]];
  return parts.filter(Boolean).map((part) => el("span", {}, part));
}

// Each tab is [text, what it puts in the address].
function tabsOf({ findings, lists, counts }) {
  const first = findings ? [["Findings", {}]] : [[lists.includes("bills") ? "Bills" : "Overview", {}]];
  if (findings && lists.length) first.push([findings.figures_title, { page: "figures" }]);
  const named = TABS.filter((name) => lists.includes(name) && (name !== "late" || counts.late));
  return [...first, ...named.map((name) => [LISTS[name].title, { list: name }])];
}

function pageFor(parameters, status) {
  const { meter, list, page } = parameters;
  if (meter != null && status.lists.length) return [meter, meterPage(parameters, status)];
  if (list === "balance" && status.lists.includes(list)) return [LISTS.balance.title, balancePage(parameters)];
  if (TABS.includes(list) && status.lists.includes(list)) return [LISTS[list].title, listPage(parameters)];
  if (status.lists.includes("bills")) return ["Bills", billsPage(parameters)];
  if (status.findings && !(page && status.lists.length)) return [status.findings.title, findingsPage()];
  return [null, overviewPage()];
}

function start() {
  let status = { name: view.name, lists: [] };
  let page;
  const settings = region("div.settings", settingsLine);
  const state = region("span.state", (name) => STATES[name] && tag(...STATES[name]));
  const banner = region("p.banner", (message) => message);
  const tabs = region("nav.tabs", ([all, { meter, list, page }]) =>
    all.map(([text, to]) =>
      Object.assign(link(to, text), {
        ariaCurrent:
          meter == null && to.list === (TABS.includes(list) ? list : undefined) && to.page === page ? "page" : null,
      }),
    ),
  );
  const [search, main] = [searchBox(() => status, go), el("main", {})];
  const brand = el("a.brand", { href: "#" }, el("i", {}), "meterstream");
  banner.role = "status";
  state.id = "state";
  fill(document.body, el("header.top", {}, brand, settings, search, source.isLive && state, tabs), main, banner);
  const addressed = () => Object.fromEntries(new URLSearchParams(location.hash.slice(1)));

  function go(parameters) {
    if (location.hash === hashOf(parameters)) route();
    else location.hash = hashOf(parameters);
  }

  function showFrame() {
    settings.show({ name: status.name, settings: status.settings });
    state.show(status.state);
    banner.show(status.message);
    search.hidden = !status.lists.length && !source.isLive;
    if (status.lists.length) tabs.show([tabsOf(status), addressed()]);
  }

  // While the source is not ready, the last figures stay.
  async function showPage() {
    if (!status.ready) return page || fill(main, empty(status.message ?? "Loading…"));
    if (status.settings) useZone(status.settings.timezone);
    if (!page) {
      const [title, next] = pageFor(addressed(), status);
      document.title = [title, "meterstream"].filter(Boolean).join(" · ");
      discardCharts(main);
      fill(main, (page = next));
    }
    await page.show(status);
  }

  async function route() {
    page = null;
    document.querySelector("dialog")?.close();
    showFrame();
    scrollTo(0, 0);
    main.ariaBusy = "true";
    await showPage();
    main.ariaBusy = "false";
  }

  const renew = refreshing(source.status, async (next) => {
    status = next;
    showFrame();
    await (page ? showPage() : route());
  });

  async function poll() {
    try {
      if (!document.hidden || !page) await renew();
    } finally {
      if (source.isLive) setTimeout(poll, POLL_MS);
    }
  }

  addEventListener("hashchange", route);
  addEventListener("unavailable", ({ detail }) => {
    status = { ...status, state: "waiting", message: detail };
    showFrame();
  });
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", showPage);
  poll();
}

start();
