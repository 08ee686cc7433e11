// One topic: its records, partitions, groups and settings.

import { traffic } from "../chart.js";
import { h } from "../dom.js";
import { bytes, count, plural, UNKNOWN } from "../format.js";
import { redraw, reload } from "../page.js";
import {
  ask,
  badge,
  button,
  field,
  heading,
  notice,
  numbers,
  optionalNumber,
  pairs,
  quiet,
  Table,
  texts,
  trafficCharts,
} from "../widgets.js";
import { groupTable } from "./groups.js";
import { Browser } from "./records.js";
import { marks } from "./topics.js";

const TABS = ["Records", "Partitions", "Groups", "Settings"];
const PARTITIONS_PER_PAGE = 100;

function send(address, { topic, schema }) {
  const box = (name, label, checked) =>
    h("label.check", h("input", { name, type: "checkbox", checked }), label);
  const partition = { name: "partition", type: "number", min: 0, max: topic.partitions - 1 };
  const content = [
    h(
      "div.pair",
      field("Key", h("input", { name: "key", placeholder: "None", spellcheck: "false" })),
      field("Partition", h("input", { ...partition, placeholder: "By the key, or any" })),
    ),
    field("Value", h("textarea", { name: "value", rows: 7, spellcheck: "false", autofocus: true })),
    schema != null && box("bySchema", `It is JSON, to be encoded by schema ${schema}`, true),
    box("isNull", "Send no value, as a tombstone", false),
    field("Headers", h("textarea", { name: "headers", rows: 2 }), "One NAME=VALUE on each line."),
  ];
  ask(`Send a record to ${topic.name}`, "Send", content, async (values) => {
    const { partition, offset } = await address.post("send", {
      topic: topic.name,
      partition: optionalNumber(values.partition),
      key: values.key || null,
      value: values.isNull ? null : values.value,
      headers: pairs(values.headers),
      bySchema: Boolean(values.bySchema),
    });
    return `Sent to partition ${partition}, at offset ${offset}.`;
  });
}

function partitionTable() {
  const replica = (it) => (id) => badge(id, it.inSync.includes(id) ? "plain" : "bad");
  return new Table([
    texts("Partition", (it) => it.index),
    { label: "Leader", cell: (it) => it.leader ?? badge("None", "bad"), sort: (it) => it.leader },
    { label: "Replicas", cell: (it) => it.replicas.map(replica(it)) },
    numbers("First offset", (it) => it.holding?.start),
    numbers("Next offset", (it) => it.holding?.end),
    numbers("Size", (it) => it.holding?.bytes, bytes),
  ]);
}

function settingTable() {
  const source = (it) => (it.source === "default" ? quiet("default") : badge(it.source, "good"));
  return new Table([
    { label: "Setting", cell: (it) => [h("code", it.name), h("small.help", it.help)] },
    { label: "Value", cell: (it) => h("code", it.value ?? UNKNOWN) },
    { label: "Set by", cell: source },
  ]);
}

export function topic(address) {
  const name = address.query.name ?? "";
  const browser = new Browser(address, name);
  const [partitions, settings] = [partitionTable(), settingTable()];
  const groups = groupTable(address, "No group has a position in this topic.");
  let [tab, from] = [TABS[0], 0];

  async function load() {
    const found = await address.get("topic", { name, from });
    const rates = traffic(["topic", found.topic.id], found.at, found.topic.traffic, found.counted);
    if (tab === "Records" && found.mayRead) await browser.load();
    const readers = tab === "Groups" && (await address.get("groups", { topic: name }));
    return { ...found, rates, readers };
  }

  function pager(total) {
    const turn = (label, to) => {
      const go = () => {
        from = to;
        reload();
      };
      return button(label, go, { disabled: to < 0 || to >= total });
    };
    const both = [
      turn("Previous", from - PARTITIONS_PER_PAGE),
      turn("Next", from + PARTITIONS_PER_PAGE),
    ];
    return total > PARTITIONS_PER_PAGE && h("div.toolbar", both);
  }

  const isDefault = (it) => it.source === "default";
  const content = {
    Records: (data) =>
      data.mayRead
        ? browser.view(data.topic.partitions)
        : notice("You lack the right to read this topic."),
    Partitions: (data) => [partitions.view(data.partitions), pager(data.topic.partitions)],
    Groups: ({ readers }) => readers && groups.view(readers.rows, readers),
    Settings: (data) =>
      data.settings
        ? settings.view(data.settings.toSorted((a, b) => isDefault(a) - isDefault(b)))
        : notice("You lack the right to see this topic's settings."),
  };

  function tabButton(label) {
    const choose = () => {
      tab = label;
      redraw();
      reload();
    };
    return button(label, choose, { role: "tab", "aria-selected": String(tab === label) });
  }

  function view(data) {
    const { partitions, replicationFactor, traffic } = data.topic;
    const facts = [plural(partitions, "partition"), plural(replicationFactor, "replica")];
    facts.push(`${bytes(traffic.storedBytes)} stored`);
    if (data.schema != null) facts.push(`schema ${count(data.schema)}`);
    return [
      heading(
        name,
        [facts.join(" · "), marks(data.topic)],
        data.mayWrite && button("Send a record", () => send(address, data), { class: "primary" }),
      ),
      trafficCharts(data.rates),
      h("div.tabs", { role: "tablist" }, TABS.map(tabButton)),
      h("section", { role: "tabpanel", "aria-label": tab, "data-key": tab }, content[tab](data)),
    ];
  }

  return { title: name, load, view };
}
