// The cluster: its brokers, their health, and its traffic.

import { get } from "../api.js";
import { history, sparkline, traffic } from "../chart.js";
import { h } from "../dom.js";
import { byteRate, bytes, count, duration, plural, UNKNOWN } from "../format.js";
import {
  badge,
  heading,
  meter,
  notice,
  numbers,
  quiet,
  Table,
  tiles,
  trafficCharts,
} from "../widgets.js";

function faults({ state, pulse, behind }) {
  if (state === "fenced") return [badge("Down", "bad")];
  return [
    !pulse && badge("No answer", "bad"),
    state === "stopping" && badge("Stopping", "warn"),
    pulse && !pulse.isHealthy && badge("Needs a restart", "bad"),
    pulse?.isDiskFull && badge("Disk full", "bad"),
    pulse?.failedLogs > 0 && badge(`${plural(pulse.failedLogs, "log")} failed`, "bad"),
    behind > 0 && badge(`${plural(behind, "replica")} behind`, "warn"),
  ].filter(Boolean);
}

function disk({ pulse }) {
  if (!pulse?.disk) return UNKNOWN;
  const { total, usable } = pulse.disk;
  return h("span.usage", `${bytes(usable)} free`, meter(total - usable, total));
}

const rates = (broker) => history("broker", broker.id);
const rate = (name) => (broker) => broker.pulse && rates(broker).latest[name];

export function brokers() {
  const name = (it) => [
    h("b", `Broker ${it.id}`),
    it.role && quiet(` ${it.role}`),
    h(
      "small",
      { title: it.addresses.map((both) => both.join("://")).join("\n") },
      [it.addresses[0]?.[1], it.rack && `rack ${it.rack}`].filter(Boolean).join(" · "),
    ),
  ];
  const health = (it) => [
    faults(it).length ? faults(it) : badge("Healthy", "good"),
    it.pulse && h("small", `${it.pulse.version} · up ${duration(it.pulse.uptimeSeconds)}`),
  ];
  const table = new Table(
    [
      { label: "Broker", cell: name, sort: (it) => it.id },
      { label: "Health", cell: health },
      numbers("Leads", (it) => it.leads),
      numbers("Replicas", (it) => it.replicas),
      numbers("Connections", (it) => it.pulse?.connections),
      { label: "", cell: (it) => sparkline(rates(it), "bytesIn") },
      numbers("In", rate("bytesIn"), byteRate),
      numbers("Out", rate("bytesOut"), byteRate),
      { label: "Disk", cell: disk, isNumber: true },
    ],
    "No broker has joined yet.",
  );

  async function load() {
    const cluster = await get("brokers");
    const sum = { recordsIn: 0, bytesIn: 0, bytesOut: 0, storedBytes: 0 };
    const answering = cluster.brokers.filter((it) => it.pulse);
    for (const { id, pulse } of answering) {
      traffic(["broker", id], cluster.at, pulse.traffic);
      for (const name in sum) sum[name] += pulse.traffic[name];
    }
    for (const it of cluster.brokers) {
      it.role =
        it.id === cluster.controller ? "controller" : cluster.voters.includes(it.id) && "voter";
    }
    const all = traffic(
      ["cluster"],
      cluster.at,
      sum,
      answering.map((it) => it.id),
    );
    return { ...cluster, answering, sum, all };
  }

  function view(cluster) {
    const { leaderless, underReplicated, answering, controller } = cluster;
    const trouble = [
      leaderless > 0 && badge(`${count(leaderless)} without a leader`, "bad"),
      underReplicated > 0 && badge(`${count(underReplicated)} under-replicated`, "warn"),
    ].filter(Boolean);
    return [
      heading("Brokers", `Cluster ${cluster.clusterId}`),
      !cluster.isInTouch &&
        notice("This node is out of touch with the quorum, and may be behind.", "bad"),
      tiles(
        [
          "Brokers up",
          `${answering.length} of ${cluster.brokers.length}`,
          controller == null ? "No controller" : `Node ${controller} is the controller`,
        ],
        ["Partitions", count(cluster.partitions), trouble.length ? trouble : "All in sync"],
        [
          "Stored",
          bytes(cluster.sum.storedBytes),
          `In ${plural(cluster.topics, "topic")}, with replicas`,
        ],
        [
          "Connections",
          count(answering.reduce((sum, it) => sum + it.pulse.connections, 0)),
          "To all brokers",
        ],
      ),
      trafficCharts(cluster.all),
      table.view(cluster.brokers),
    ];
  }

  return { title: "Brokers", load, view };
}
