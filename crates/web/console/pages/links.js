// A namespace's links, and how far each of their topics is behind its source.

import { h } from "../dom.js";
import { count, duration, plural, time, UNKNOWN } from "../format.js";
import { badge, heading, notice, numbers, Table, texts } from "../widgets.js";

function state({ state, error }) {
  const isBad = error || state === "stopped";
  return badge(state, isBad ? "bad" : state === "paused" ? "warn" : "good");
}

function progress(it) {
  if (it.progress == null) return UNKNOWN;
  return h("span.usage", `${Math.floor(100 * it.progress)}%`, h("meter", { value: it.progress }));
}

export function links(address) {
  const tables = new Map();
  const topic = (it) => [
    h("a", { href: address.to("topic", { name: it.topic }) }, it.topic),
    it.error && h("small.help", it.error),
  ];
  const columns = [
    { label: "Topic", cell: topic, sort: (it) => it.topic },
    texts("At the source", (it) => it.sourceTopic),
    { label: "State", cell: state, sort: (it) => it.state },
    numbers("Partitions", (it) => it.partitions),
    { ...numbers("Copied", (it) => it.progress), cell: progress },
    numbers("Lag", (it) => it.lagRecords),
    numbers("Behind by", (it) => it.lagSeconds, duration),
  ];

  function section(link) {
    if (!tables.has(link.name)) tables.set(link.name, new Table(columns, "No topic matches yet."));
    const about = [`${link.mode} from ${link.source.join(", ")}`, `topics ${link.topics}`];
    about.push(`lag ${count(link.lagRecords)}`);
    const when = link.lastErrorAt ? ` at ${time(link.lastErrorAt)}` : "";
    return h(
      "section",
      { "data-key": link.name },
      h("div", h("h2", link.name, state(link)), h("p.quiet", about.join(" · "))),
      link.lastError && notice(`Last error${when}: ${link.lastError}`),
      link.warnings.map((warning) => notice(warning)),
      tables.get(link.name).view(link.topicStatus),
    );
  }

  const view = (all) => [
    heading("Links", `${plural(all.length, "link")} into ${address.namespace}`),
    all.length
      ? all.map(section)
      : h(
          "p.card.empty",
          "No links here. ",
          h("code", "klamm link create"),
          " copies topics from another cluster.",
        ),
  ];

  return { title: "Links", load: () => address.get("links"), view };
}
