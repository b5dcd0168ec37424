// A form made from a message type. The gateway judges what it sends, as it does any publish.

import { send } from "../api.js";
import { el, labelled, put, report } from "../dom.js";
import { coloured, isNumber } from "../json.js";

const PLACE = /(?<=^|\/)\{(node|name)\}(?=\/|$)/;
const NUMBER = "[1-9][0-9]{0,4}";

export function range({ min, max }) {
  if (min && max) return `${min} to ${max}`;
  return min ? `at least ${min}` : max && `at most ${max}`;
}

/** What was typed for one value, as JSON. A number stays text all the way, to keep its digits. */
function literal({ type, flags }, typed) {
  if (type === "object") return typed.trim();
  if (flags) return `[${typed.split(",").map((name) => name.trim()).filter(Boolean).map((name) => (isNumber(name) && !flags.includes(name) ? name : JSON.stringify(name)))}]`;
  if (type === "string") return JSON.stringify(typed);
  const text = typed.trim();
  if (type === "bool" && ["true", "false"].includes(text)) return text;
  if (type === "bytes") return JSON.stringify(text);
  // As people write numbers and JSON does not: +5, 007, .5 and 5.
  const number = text.replace(/^\+(?=[\d.])/, "").replace(/^(-?)0+(?=\d)/, "$1").replace(/^(-?)\.(?=\d)/, (_, sign) => `${sign}0.`).replace(/(?<=\d)\.$/, "");
  return isNumber(number) ? number : JSON.stringify(text);
}

/** Gives the control, and a function for its JSON, which is undefined for a field left out. */
function control(field) {
  const isArray = Boolean(field.count || field.max_count);
  const mayBeAbsent = field.optional || field.since > 1;
  const choices = field.type === "bool" ? ["false", "true"] : !field.open && field.values;
  const hints = { bytes: "base64", time: "2026-01-01T12:00:00Z", enum: field.values?.join(", "), object: field.fields && `{${field.fields.map(({ name }) => `"${name}": …`).join(", ")}}` };
  const input =
    choices && !isArray
      ? el("select", mayBeAbsent && el("option", { value: "" }, "(left out)"), choices.map((value) => el("option", { value }, value)))
      : el("input", {
          placeholder: isArray ? `${field.count ?? `up to ${field.max_count}`} values, with commas between` : (hints[field.type] ?? field.flags?.join(", ") ?? range(field)),
          value: field.type === "time" && !isArray && !mayBeAbsent && new Date().toISOString().replace(/\.\d+/, ""),
          autocomplete: "off",
        });
  const json = () => {
    const { value } = input;
    if (value === "" && mayBeAbsent) return undefined;
    // Written as JSON, an array's strings can hold commas.
    if (isArray && value.trim().startsWith("[")) return value.trim();
    if (isArray && field.fields) return `[${value.trim()}]`;
    if (isArray) return `[${value.trim() ? value.split(",").map((item) => literal(field, item.trim())) : ""}]`;
    if (value === "" && !field.flags && !["string", "bytes"].includes(field.type)) return undefined;
    return literal(field, value);
  };
  const notes = [field.unit, mayBeAbsent && "optional"].filter(Boolean).join(", ");
  return { name: field.name, json, element: labelled([field.name, notes && el("span.faint", ` ${notes}`)], input) };
}

export function commandForm(message) {
  const place = message.topic.match(PLACE)?.[1];
  // Anything else would name a topic that is not this message's, where nothing is checked.
  const hasNetwork = message.topic.includes("{network}");
  const network = el("input", { required: true, pattern: `0|${NUMBER}`, value: "0" });
  const pattern = place === "node" ? (hasNetwork ? NUMBER : `(${NUMBER}:)?${NUMBER}`) : "[^\\/+#]+";
  const device = el("input", { required: true, pattern, placeholder: place === "node" ? "1 to 65535" : "" });
  const controls = message.fields.map(control);
  const [preview, outcome] = [el("code"), el("output")];
  const topic = () => message.topic.replace("{network}", (template) => network.value || template).replace(PLACE, (template) => device.value || template);
  const body = () => {
    const given = controls.filter(({ json }) => json() !== undefined);
    return `{${given.map(({ name, json }) => `${JSON.stringify(name)}:${json()}`)}}`;
  };
  const oninput = () => {
    device.setCustomValidity(place === "node" && device.value.split(":").some((it) => it > 65535) ? "A node is at most 65535." : "");
    network.setCustomValidity(network.value > 65535 ? "A network is at most 65535." : "");
    put(preview, el("span.topic", topic()), " ", coloured(body()));
    put(outcome);
  };
  const onsubmit = (event) => {
    event.preventDefault();
    report(outcome, async () => {
      const answer = await send("POST", `topics/${encodeURIComponent(topic())}`, { body: body() });
      return (await answer.json()).has_subscribers ? "Sent." : "Accepted, but nobody subscribes to this topic.";
    });
  };
  oninput();
  return el(
    "form.command",
    { oninput, onsubmit },
    el("div.choices", hasNetwork && labelled("Network", network), place && labelled(place === "node" ? "Node" : "Device name", device), controls.map(({ element }) => element)),
    el("div.shell", preview),
    el("div.tools", el("button.primary", "Send"), outcome),
  );
}
