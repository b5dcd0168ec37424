import { getAll } from "../api.js";
import { badge, card, el, empty, heading, put, table, update } from "../dom.js";
import { commandForm, range } from "./command.js";
import { isNumeric, topicsOf } from "./plot.js";

const typeOf = ({ type, count, max_count: most }) =>
  count ? `${type}[${count}]` : most ? `${type}[≤${most}]` : type;

function allowed(field) {
  const limits = [
    field.values?.join(", "),
    field.flags && `any of ${field.flags.join(", ")}`,
    range(field),
    field.scale && `in steps of ${field.scale}`,
    field.max_len && `up to ${field.max_len} bytes`,
    field.resolution && `in steps of 1 ${field.resolution}`,
    field.age && "before its receipt",
  ];
  return limits.filter(Boolean).join(" ");
}

/** Each object is followed by its own fields, under their paths. */
function withNested(fields, prefix = "") {
  return fields.flatMap((field) => {
    const name = prefix + field.name;
    const inside = field.count || field.max_count ? `${name}[0].` : `${name}.`;
    return [{ ...field, name }, ...withNested(field.fields ?? [], inside)];
  });
}

function fieldTable(message) {
  const plotOf = ({ name, count, max_count: most }) =>
    `#/plot?${new URLSearchParams({ message: message.name, field: count || most ? `${name}[0]` : name })}`;
  const name = (field) => [
    el("b", field.name),
    " ",
    field.optional && badge("optional"),
    field.since > 1 && badge(`since ${field.since}`),
    el("p.faint", field.description),
  ];
  const columns = [
    ["Field", name],
    ["Type", (field) => [el("code", typeOf(field)), field.bits && el("span.faint", ` ${field.bits} ${field.bits === 1 ? "bit" : "bits"}`)]],
    ["Unit", (field) => field.unit],
    ["Values", allowed, "long"],
    ["", (field) => isNumeric(field) && el("a", { href: plotOf(field) }, "Plot"), "actions"],
  ];
  return table(columns, withNested(message.fields));
}

function details(message) {
  const watch = `#/live?${new URLSearchParams({ topic: topicsOf(message) })}`;
  return [
    el(
      "section.card.flush",
      el(
        "div.lead",
        el("h2", message.name, el("a", { href: watch }, "Watch")),
        el("p", message.description),
        el(
          "p.about",
          el("code", message.topic),
          el("span.faint", `id ${message.id}`),
          message.port && el("span.faint", `port ${message.port}`),
          message.encoding === "packed" && badge("packed"),
          message.retain && badge("retained"),
        ),
      ),
      fieldTable(message),
    ),
    card("Send to a device", commandForm(message)),
  ];
}

export async function schemas({ query, signal }) {
  const messages = await getAll("schemas", signal);
  const search = el("input", { type: "search", placeholder: "Name or topic", "aria-label": "Find a message" });
  const top = heading("Schemas", "The message types that are loaded.", search);
  if (!messages.length) {
    return [top, el("section.card", empty("There are none. Start the gateway with ", el("code", "--schemas PATH"), "."))];
  }
  const [list, pane] = [el("div.list"), el("div.pane")];
  let chosen;

  function choose(message) {
    chosen = message;
    put(pane, details(message));
    draw();
  }

  function draw() {
    const fits = ({ name, topic }) => `${name} ${topic}`.toLowerCase().includes(search.value.trim().toLowerCase());
    const entry = (message) => {
      const onclick = () => {
        history.replaceState(null, "", `#/schemas?${new URLSearchParams({ message: message.name })}`);
        choose(message);
      };
      return el(
        "button",
        { value: message.id, "aria-current": message === chosen && "true", onclick },
        el("b", message.name),
        el("span.summary", message.topic),
      );
    };
    const found = messages.filter(fits);
    update(list, found.length ? found.map(entry) : empty("No message fits."));
  }

  search.addEventListener("input", draw);
  choose(messages.find(({ name }) => name === query.get("message")) ?? messages[0]);
  return [top, el("div.list-and-pane.narrow", el("section.card.flush", list), pane)];
}
