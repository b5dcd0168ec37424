import { getAll, send, watch } from "../api.js";
import { chart, key } from "../chart.js";
import { badge, el, heading, labelled, put, update } from "../dom.js";
import { filterBox } from "../filter.js";
import { isNumber, parse } from "../json.js";

const SPANS_MIN = [1, 5, 15, 60];
const MOST_LINES = 8;
const MOST_POINTS = 3600;
const MOST_FIELDS = 2000;
/** For each topic, so that wide messages keep fewer points. */
const MOST_NUMBERS = 200_000;
const LONGEST_NAME = 200;
const MOST_PAGES = 12;
const REDRAW_MS = 500;

export const isNumeric = (field) => /^[uif]\d/.test(field.type) && !field.flags;

/** The numbers that fields declare, under their names in a filter. */
function numbersOf(fields, prefix = "") {
  const found = [];
  for (const field of fields.filter((it) => it.fields || isNumeric(it))) {
    const most = field.count ?? field.max_count;
    for (let at = 0; at < (most ?? 1) && found.length < MOST_FIELDS; at++) {
      const name = prefix + field.name + (most ? `[${at}]` : "");
      const inner = field.fields ? numbersOf(field.fields, `${name}.`) : [{ name, unit: field.unit }];
      if (!inner.length) break;
      found.push(...inner);
    }
  }
  return found;
}

export const topicsOf = (message) => message.topic.replace(/(?<=^|\/)\{(node|name|network)\}(?=\/|$)/g, "+");

/** Each number in a payload, under its name in a filter: `co2`, `axes[0]`, `a.b`. */
function numbersIn(value, path = "", found = new Map()) {
  if (found.size >= MOST_FIELDS || path.length > LONGEST_NAME) return found;
  if (isNumber(value) && Number.isFinite(Number(value))) found.set(path || "payload", value);
  else if (Array.isArray(value)) value.forEach((item, at) => numbersIn(item, `${path}[${at}]`, found));
  else if (value instanceof Object) {
    for (const [name, item] of Object.entries(value)) numbersIn(item, path ? `${path}.${name}` : name || ".", found);
  }
  return found;
}

/** The recent readings of the first few topics that fit a filter. */
class Readings {
  topics = new Map();
  hasMoreTopics = false;

  add(topic, received, payload) {
    const numbers = numbersIn(payload);
    if (!numbers.size) return;
    if (!this.topics.has(topic) && this.topics.size < MOST_LINES) this.topics.set(topic, []);
    const readings = this.topics.get(topic);
    this.hasMoreTopics ||= !readings;
    readings?.push({ time: Date.parse(received), numbers });
    if (readings?.length > Math.min(MOST_POINTS, MOST_NUMBERS / numbers.size)) readings.shift();
  }

  names() {
    const names = [...this.topics.values()].flatMap((readings) => [...readings.at(-1).numbers.keys()]);
    return [...new Set(names)];
  }

  lines(name, from) {
    const line = ([topic, readings], tone) => {
      const shown = readings.filter(({ time, numbers }) => time >= from && numbers.has(name));
      const points = shown.map(({ time, numbers }) => [time, Number(numbers.get(name))]);
      return { topic, tone, points, latest: shown.at(-1)?.numbers.get(name) };
    };
    const lines = [...this.topics].map(line).filter(({ points }) => points.length);
    return lines.sort((a, b) => a.topic.localeCompare(b.topic, "en", { numeric: true }));
  }
}

/** Starts a plot with what history holds since `from`, if that is little enough to fetch. */
async function recall(readings, filter, from, signal) {
  const found = [];
  const query = { ...filter, from: new Date(from).toISOString(), limit: 1000 };
  for (let pages = 0; pages < MOST_PAGES && query.cursor !== null; pages++) {
    const page = parse(await (await send("GET", "messages", { query, signal })).text());
    found.push(...page.messages);
    query.cursor = page.next;
  }
  if (query.cursor === null) found.forEach(({ topic, received, payload }) => readings.add(topic, received, payload));
}

export async function plot({ query, signal }) {
  const messages = (await getAll("schemas", signal)).filter(({ fields }) => numbersOf(fields).length);
  const option = (value, text = value) => el("option", { value }, text);
  const source = el("select", messages.map(({ name }) => option(name)), option("", "Plain JSON"));
  const field = el("select");
  const span = el("select", SPANS_MIN.map((minutes) => option(minutes, `Last ${minutes} min`)));
  const [title, legend, state] = [el("h2"), el("div.legend.values"), el("span")];
  const picture = chart("The chosen field over time", signal);
  const message = () => messages.find(({ name }) => name === source.value);
  const topics = () => (message() ? topicsOf(message()) : "#");
  let [readings, isThinned, wanted] = [new Readings(), false, query.get("field")];

  function fields() {
    return message() ? numbersOf(message().fields) : readings.names().map((name) => ({ name }));
  }

  function draw() {
    const known = fields();
    const { name = "", unit } = known.find((it) => it.name === wanted) ?? known[0] ?? {};
    update(field, known.map((it) => option(it.name)));
    if (field.value !== name) field.value = name;
    // The gateway's clock may be ahead of this one.
    const to = Math.max(Date.now(), ...[...readings.topics.values()].map((it) => it.at(-1).time));
    const from = to - span.value * 60_000;
    const series = readings.lines(name, from);
    picture.draw({ series, from, to });
    update(title, el("span", name || "No number has come yet", unit && el("span.faint", ` in ${unit}`)));
    const entry = ({ topic, tone, latest }) => key(tone, topic, " ", el("b", unit ? `${latest} ${unit}` : latest));
    update(legend, series.length ? series.map(entry) : el("span.faint", "Waiting for a reading that fits."));
    update(
      state,
      isThinned && badge("Too fast to plot all: this is a sample", "warn"),
      readings.hasMoreTopics && badge(`The first ${MOST_LINES} topics; narrow the filter for others`),
    );
  }

  async function accepted(filter, _, until) {
    const fresh = (readings = new Readings());
    // Without its past, the plot is still of use.
    await recall(fresh, filter, Date.now() - span.value * 60_000, until).catch(() => {});
    draw();
    watch(filter, until, ({ messages: seen, thinned }) => {
      isThinned = thinned;
      for (const { topic, received, payload, is_hex: isHex, retained } of seen) {
        const isRecalled = retained && fresh.topics.has(topic);
        if (!isHex && !isRecalled) fresh.add(topic, received, parse(payload));
      }
    });
  }

  if (messages.some(({ name }) => name === query.get("message"))) source.value = query.get("message");
  const box = filterBox({ topic: topics() }, signal, accepted);
  source.addEventListener("change", () => box.set(topics()));
  field.addEventListener("change", () => {
    wanted = field.value;
    draw();
  });
  span.addEventListener("change", box.restart);
  const timer = setInterval(draw, REDRAW_MS);
  signal.addEventListener("abort", () => clearInterval(timer));
  draw();
  return [
    heading("Plot", "A line for each topic, by the time that its readings arrived.", state),
    el("section.card", el("div.choices", labelled("Message", source), labelled("Field", field), labelled("Span", span)), box.element),
    el("section.card.tall", title, legend, picture.element),
  ];
}
