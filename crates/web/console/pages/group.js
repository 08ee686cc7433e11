// One group: its lag in each partition, its members, and moving it.

import { chart, history } from "../chart.js";
import { h } from "../dom.js";
import { compact, count, duration, plural } from "../format.js";
import {
  ask,
  button,
  field,
  heading,
  numbers,
  optionalNumber,
  select,
  Table,
  texts,
  tiles,
} from "../widgets.js";
import { kindOf, lagOf, stateOf } from "./groups.js";
import { place, placeInput } from "./records.js";

const PLACES = {
  earliest: "The oldest record",
  latest: "The end, skipping all that is unread",
  time: "A time",
  offset: "An offset",
};

function reset(address, { name, topics }) {
  const slot = h("div.field");
  const onchange = ({ target }) => slot.replaceChildren(placeInput(target.value) || "");
  const content = [
    h(
      "div.pair",
      field(
        "Topic",
        select(
          "topic",
          topics.map((topic) => [topic, topic]),
        ),
      ),
      field(
        "Partition",
        h("input", { name: "partition", type: "number", min: 0, placeholder: "All" }),
      ),
    ),
    field("Move to", select("kind", Object.entries(PLACES), { onchange })),
    slot,
    h("p.quiet", "Kafka's consumers must be stopped first. The present position is not kept."),
  ];
  ask(`Reset ${name}`, "Reset", content, async ({ topic, partition, kind, at }) => {
    await address.post("reset", {
      group: name,
      topic,
      partition: optionalNumber(partition),
      to: place(kind, at),
    });
    return `Moved ${name} in ${topic}.`;
  });
}

export function group(address) {
  const name = address.query.name ?? "";
  const lags = history("group", address.namespace, name);
  const topic = (it) => h("a", { href: address.to("topic", { name: it.topic }) }, it.topic);
  const columns = [
    { label: "Topic", cell: topic, sort: (it) => it.topic },
    numbers("Partition", (it) => it.partition),
    numbers("Position", (it) => it.offset),
    numbers("Lag", (it) => it.lag),
    numbers("Oldest unread", (it) => (it.lag ? it.lagSeconds : null), duration),
  ];
  const ofShares = [
    numbers("In flight", (it) => it.inFlight),
    numbers("Delayed", (it) => it.delayed),
  ];
  const [offsets, cursors] = [columns, [...columns, ...ofShares]].map(
    (all) => new Table(all, "It has no position in any topic yet."),
  );
  const members = new Table(
    [
      texts("Client", (it) => it.clientId),
      texts("Host", (it) => it.host.replace(/^\//, "")),
      texts("Member", (it) => it.id),
    ],
    "No consumer is attached.",
  );

  async function load() {
    const found = await address.get("group", { name });
    if (found.group.isMeasured) lags.add(found.at, { lag: found.group.lag });
    return found;
  }

  function view(data) {
    const { group } = data;
    const mayReset = data.mayReset && group.topics.length > 0;
    return [
      heading(
        name,
        [kindOf(group), stateOf(group)],
        mayReset && button("Reset", () => reset(address, group)),
      ),
      h(
        "div.pair",
        tiles(
          ["Lag", lagOf(group), "Records not yet done"],
          ["Oldest unread", duration(group.lag ? group.lagSeconds : null), "By its timestamp"],
          ["Members", count(group.members), "Attached now"],
          [
            "Partitions",
            count(data.positions.length),
            `In ${plural(group.topics.length, "topic")}`,
          ],
        ),
        chart("Lag", lags, { lag: "Records" }, compact),
      ),
      h("h2", "Positions"),
      (group.protocol === "share" ? cursors : offsets).view(data.positions),
      h("h2", "Members"),
      members.view(data.members),
    ];
  }

  return { title: name, load, view };
}
