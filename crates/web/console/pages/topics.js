// A namespace's topics, and creating one.

import { history, sparkline, traffic } from "../chart.js";
import { h } from "../dom.js";
import { byteRate, bytes, count, perSecond, plural } from "../format.js";
import {
  ask,
  badge,
  button,
  field,
  heading,
  numbers,
  optionalNumber,
  pairs,
  Search,
  Table,
  trafficCharts,
} from "../widgets.js";

export function marks({ isInternal, isMirror, leaderless, underReplicated }) {
  return [
    isInternal && badge("internal"),
    isMirror && badge("mirror"),
    leaderless > 0 && badge(`${count(leaderless)} without a leader`, "bad"),
    underReplicated > 0 && badge(`${count(underReplicated)} under-replicated`, "warn"),
  ];
}

function create(address) {
  const number = (name) => h("input", { name, type: "number", min: 1, placeholder: "The default" });
  const settings = h("textarea", {
    name: "settings",
    rows: 3,
    placeholder: "retention.ms=86400000",
  });
  const content = [
    field("Name", h("input", { name: "name", required: true, spellcheck: "false" })),
    h("div.pair", field("Partitions", number("partitions")), field("Replicas", number("replicas"))),
    field("Settings", settings, "One NAME=VALUE on each line."),
  ];
  ask(`New topic in ${address.namespace}`, "Create", content, async (values) => {
    const name = values.name.trim();
    await address.post("topics", {
      name,
      partitions: optionalNumber(values.partitions),
      replicationFactor: optionalNumber(values.replicas),
      settings: Object.fromEntries(pairs(values.settings)),
    });
    location.hash = address.to("topic", { name });
    return `Created ${name}.`;
  });
}

export function topics(address) {
  const search = new Search();
  const rates = (it) => history("topic", it.id);
  const name = (it) => [
    h("a", { href: address.to("topic", { name: it.name }) }, it.name),
    marks(it),
  ];
  const table = new Table(
    [
      { label: "Topic", cell: name, sort: (it) => it.name },
      numbers("Partitions", (it) => it.partitions),
      numbers("Replicas", (it) => it.replicationFactor),
      numbers("Stored", (it) => it.traffic.storedBytes, bytes),
      { label: "", cell: (it) => sparkline(rates(it), "bytesIn") },
      numbers("Records", (it) => rates(it).latest.recordsIn, perSecond),
      numbers("In", (it) => rates(it).latest.bytesIn, byteRate),
      numbers("Out", (it) => rates(it).latest.bytesOut, byteRate),
    ],
    "No topics here. Create one, or produce to a new name.",
  );

  async function load() {
    const {
      at,
      counted,
      rows,
      total,
      traffic: sum,
    } = await address.get("topics", { search: search.text });
    for (const it of rows) traffic(["topic", it.id], at, it.traffic, counted);
    rows.sort((a, b) => a.isInternal - b.isInternal);
    return { rows, total, all: traffic(["namespace", address.namespace], at, sum, counted) };
  }

  const view = ({ rows, total, all }) => [
    heading(
      "Topics",
      `${plural(total, "topic")} in ${address.namespace}`,
      search.view("Search topics"),
      button("New topic", () => create(address), { class: "primary" }),
    ),
    trafficCharts(all),
    table.view(rows, { total }),
  ];

  return { title: "Topics", load, view };
}
