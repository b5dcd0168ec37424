import { get, getAll, repeat, send } from "../api.js";
import { chart, key } from "../chart.js";
import { badge, card, el, heading, labelled, put, report, table, update } from "../dom.js";
import { ago, brief, bytes, count, counted, duration } from "../format.js";

const LEVELS = ["error", "warn", "info", "debug", "trace"];
const LINES = [["published", 0], ["delivered", 1], ["rejected", "bad"]];
/** A rate is the mean of this many seconds, or a sender at 1 Hz would beat against the samples. */
const MEAN_OF = 5;

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

/** The rate of `name` in the seconds that end with `rates[last]`. */
function mean(rates, name, last) {
  const seconds = rates.slice(Math.max(0, last + 1 - MEAN_OF), last + 1);
  return sum(seconds.map((second) => second[name])) / (seconds.length || 1);
}

function tiles({ rates, totals, devices, connections, subscriptions, gateways }) {
  const tile = (title, figure, unit, note) =>
    el("section.card.tile", el("h2", title), el("p.figure", figure, el("small", unit)), el("p.faint", note));
  const rate = (title, name) =>
    tile(title, brief(mean(rates, name, rates.length - 1)), "/s", `${count(totals[name])} in all`);
  return [
    rate("Published", "published"),
    rate("Delivered", "delivered"),
    tile("Devices", count(devices.online), "online", `${count(devices.heard)} heard from${gateways ? ", counted at each gateway" : ""}`),
    tile("Connections", count(sum(Object.values(connections))), "", counted(subscriptions, "subscription")),
  ];
}

function savings({ readings, compact_bytes: compact, mqtt_json_bytes: mqtt, is_estimate: isEstimate }) {
  if (!readings) return el("p.faint", "This shows once a device has sent a compact frame.");
  const bar = (title, size, tone) =>
    el(
      `div.bar.tone-${tone}`,
      el("span", title),
      el("span", el("b", bytes(size)), el("span.faint", ` · ${brief(size / readings)} B each`)),
      el("progress", { value: size, max: Math.max(compact, mqtt), "aria-label": title }),
    );
  const [difference, side] = [Math.abs(mqtt - compact), compact <= mqtt ? "fewer" : "more"];
  return [
    el("p.figure.accent", `${Math.round((100 * difference) / mqtt)}%`, el("small", `${side} bytes`)),
    el("p.faint", `${isEstimate ? "About " : ""}${bytes(difference)} ${compact <= mqtt ? "saved" : "extra"} over ${counted(readings, "reading")}`),
    bar("Received", compact, 0),
    bar("As MQTT with JSON", mqtt, "faint"),
    el(
      "p.note",
      "Every byte that devices sent, against one PUBLISH for each reading. ",
      isEstimate ? "An estimate: at high rates, the JSON is sampled." : "Each one was measured.",
    ),
  ];
}

const facts = (pairs) => el("dl", pairs.map(([name, value]) => el("div", el("dt", name), el("dd", value))));

function reasons(counts, none) {
  const largestFirst = Object.entries(counts).sort(([, a], [, b]) => b - a);
  if (!largestFirst.length) return el("p.faint", none);
  return facts(largestFirst.map(([reason, number]) => [reason.replaceAll("_", " "), count(number)]));
}

const holdings = (now) =>
  facts([
    ["sessions", count(now.sessions)],
    ["retained messages", count(now.retained_messages)],
    ["frames received", count(now.totals.frames)],
    ["on disk", [!now.store_writable && badge("cannot be written", "bad"), " ", bytes(now.store_bytes)]],
  ]);

const LINK_COLUMNS = [
  ["Name", ({ name, kind, way }) => [el("b", name), " ", badge(kind), way.length > 1 && el("p.faint", way.join(" → "))]],
  ["State", ({ state }) => badge(state, { up: "good", late: "warn", down: "bad" }[state])],
  ["Since", ({ since }) => ago(since)],
  ["Backlog", ({ backlog }) => count(backlog), "number"],
  ["Shed", ({ shed }) => count(shed), "number"],
  ["Sent", (link) => bytes(link.bytes_sent), "number"],
  ["Received", (link) => bytes(link.bytes_received), "number"],
  ["Last error", (link) => link.last_error, "long"],
];

const known = (value, show) => value != null && show(value);

const GATEWAY_COLUMNS = [
  ["Gateway", ({ id, host, mqtt }) => [el("b", id), mqtt && el("p.faint", `${host ?? ""} ${mqtt}`)]],
  ["State", ({ state }) => badge(state, { ready: "good", waiting: "warn", silent: "bad" }[state])],
  ["Version", ({ version }) => version],
  ["Up for", (gateway) => known(gateway.uptime_s, duration)],
  ["Connections", ({ connections }) => known(connections, count), "number"],
  ["Sessions", ({ sessions }) => known(sessions, count), "number"],
  ["Published", ({ published }) => known(published, count), "number"],
  ["Delivered", ({ delivered }) => known(delivered, count), "number"],
];

/** Behind a load balancer each refresh may come from another gateway, so this names none. */
function summary({ version, uptime_s: uptime, gateways }) {
  if (!gateways) return `Version ${version}, up for ${duration(uptime)}`;
  const silent = gateways.filter(({ state }) => state === "silent").length;
  const missing = silent ? ` No page has anything of the ${count(silent)} that gave no answer.` : "";
  return `A cluster of ${counted(gateways.length, "gateway")}. Counts are sums, each from its gateway's start.${missing}`;
}

export async function overview({ signal }) {
  const [about, outcome] = [el("span"), el("output")];
  const setLevel = () =>
    report(outcome, async () => {
      await send("PUT", "log", { json: { level: level.value } });
      return `The log level is ${level.value}.`;
    });
  const reload = () =>
    report(outcome, async () => {
      const response = await send("POST", "reload");
      if (response.status === 204) return "Reloaded.";
      const { waiting } = await response.json();
      return `Reloaded, except for these keys, which take effect at the next start: ${waiting.join(", ")}`;
    });
  const level = el("select", { onchange: setLevel }, LEVELS.map((name) => el("option", name)));
  const traffic = chart("Messages a second, over the last two minutes", signal);
  const [top, saved, rejected, dropped, held] = ["div.tiles", "div.savings", "div", "div", "div"].map((it) => el(it));
  const [clustered, linked] = [el("section.card.flush"), el("section.card.flush")];

  const refresh = async () => {
    const [now, links] = await Promise.all([get("overview", {}, signal), getAll("links", signal)]);
    linked.hidden = !links.length;
    update(linked, el("div.lead", el("h2", "Bridges and gateways")), table(LINK_COLUMNS, links));
    clustered.hidden = !now.gateways;
    update(clustered, now.gateways && [el("div.lead", el("h2", "The cluster's gateways")), table(GATEWAY_COLUMNS, now.gateways)]);
    put(about, summary(now));
    if (document.activeElement !== level) level.value = now.log_level;
    update(top, tiles(now));
    update(saved, savings(now.savings));
    update(rejected, reasons(now.rejects_by_reason, "Nothing has been refused."));
    update(dropped, reasons(now.drops_by_reason, "No delivery has been given up."));
    update(held, holdings(now));
    const to = Date.now();
    const last = now.rates.length - 1;
    const points = (name) => now.rates.map((_, at) => [to - (last - at) * 1000, mean(now.rates, name, at)]);
    const series = LINES.map(([name, tone]) => ({ tone, points: points(name) }));
    traffic.draw({ series, from: to - Math.max(last, 20) * 1000, to, isCount: true, label: brief });
  };
  await refresh();
  repeat(1000, signal, refresh);
  return [
    heading("Overview", about, outcome, labelled("Log level", level), el("button", { onclick: reload }, "Reload configuration")),
    top,
    el(
      "div.wide-and-narrow",
      card(["Messages a second", el("span.legend", LINES.map(([name, tone]) => key(tone, name)))], traffic.element),
      card("Against MQTT with JSON", saved),
    ),
    el(
      "div.thirds",
      card(["Rejected", el("a", { href: "#/rejects" }, "See why")], rejected),
      card("Dropped", dropped),
      card("Held", held),
    ),
    clustered,
    linked,
  ];
}
