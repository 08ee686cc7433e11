// Who is connected, with which software, and how new a protocol each speaks.

import { h } from "../dom.js";
import { plural, UNKNOWN } from "../format.js";
import { redraw } from "../page.js";
import { badge, button, heading, numbers, quiet, Search, Table, texts } from "../widgets.js";

const keyOf = (it) =>
  JSON.stringify([
    it.clientId,
    it.host,
    it.user,
    it.namespace,
    it.listener,
    it.software,
    it.version,
  ]);

const releaseOrder = (release) =>
  (release ?? "").replace(/\d+/g, (number) => number.padStart(3, "0"));

/** One row for a client, whichever brokers it is connected to. */
function merged(rows) {
  const all = new Map();
  for (const row of rows) {
    const key = keyOf(row);
    if (!all.has(key)) all.set(key, { ...row, connections: 0, brokers: [], apis: new Set() });
    const it = all.get(key);
    it.connections += row.connections;
    it.brokers.push(row.broker);
    if (releaseOrder(row.speaks) > releaseOrder(it.speaks)) it.speaks = row.speaks;
    for (const [name, version] of row.apis) it.apis.add(`${name} v${version}`);
  }
  return [...all.values()].sort((a, b) => a.clientId.localeCompare(b.clientId));
}

export function clients(address) {
  const [search, opened] = [new Search(), new Set()];
  const name = (it) => {
    const toggle = () => {
      if (!opened.delete(keyOf(it))) opened.add(keyOf(it));
      redraw();
    };
    const attributes = { class: "opener", "aria-expanded": String(opened.has(keyOf(it))) };
    return button(it.clientId || "no id", toggle, attributes);
  };
  const software = (it) =>
    it.software ? [it.software, " ", h("b", it.version)] : quiet("not told");
  const table = new Table(
    [
      { label: "Client", cell: name, sort: (it) => it.clientId },
      { label: "Software", cell: software, sort: (it) => it.software + releaseOrder(it.version) },
      {
        label: "Speaks",
        cell: (it) => (it.speaks ? `Kafka ${it.speaks}` : UNKNOWN),
        sort: (it) => releaseOrder(it.speaks),
      },
      {
        label: "User",
        cell: (it) => [it.user || UNKNOWN, h("small", it.namespace)],
        sort: (it) => it.user,
      },
      { label: "Host", cell: (it) => [it.host, h("small", it.listener)], sort: (it) => it.host },
      texts("Brokers", (it) => it.brokers.join(", ")),
      numbers("Connections", (it) => it.connections),
    ],
    "No client is connected.",
  );
  const expand = (it) =>
    opened.has(keyOf(it)) &&
    h("span.list", it.apis.size ? [...it.apis].map((api) => badge(api)) : "No Kafka API.");

  async function load() {
    const { rows, total } = await address.get("clients", { search: search.text });
    const all = merged(rows);
    return { rows: all, total: all.length + total - rows.length };
  }

  const view = ({ rows, total }) => [
    heading("Clients", `${plural(total, "client")} connected`, search.view("Search clients")),
    table.view(rows, { total, key: keyOf, expand }),
  ];

  return { title: "Clients", load, view };
}
