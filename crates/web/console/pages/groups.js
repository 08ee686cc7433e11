// A namespace's groups and subscriptions, with their lag.

import { history, sparkline } from "../chart.js";
import { h } from "../dom.js";
import { count, duration, plural } from "../format.js";
import { badge, heading, notice, numbers, quiet, Search, Table, texts } from "../widgets.js";

const PROTOCOLS = { classic: "Classic group", consumer: "Consumer group", share: "Share group" };
const TOPICS_NAMED = 3;

export function kindOf({ protocol, type }) {
  return type === "any" ? PROTOCOLS[protocol] : `Subscription, ${type}`;
}

export function stateOf({ state }) {
  if (state === "Empty") return badge("No consumers");
  return state === "Stable" ? badge("Stable", "good") : badge("Rebalancing", "warn");
}

/** Where a leader has not answered, the sum is only a floor. */
export const lagOf = (group) => `${group.isMeasured ? "" : "≥ "}${count(group.lag)}`;

export function groupTable(address, empty, ...more) {
  const link = (page) => (name) => h("a", { href: address.to(page, { name }) }, name);
  const topics = (it) =>
    h(
      "span.list",
      it.topics.slice(0, TOPICS_NAMED).map(link("topic")),
      it.topics.length > TOPICS_NAMED && quiet(`and ${it.topics.length - TOPICS_NAMED} more`),
    );
  return new Table(
    [
      { label: "Group", cell: (it) => link("group")(it.name), sort: (it) => it.name },
      texts("Kind", kindOf),
      { label: "State", cell: stateOf, sort: (it) => it.state },
      { label: "Topics", cell: topics },
      numbers("Members", (it) => it.members),
      ...more,
      { label: "Lag", cell: lagOf, sort: (it) => it.lag, isNumber: true },
      numbers("Oldest unread", (it) => (it.lag ? it.lagSeconds : null), duration),
    ],
    empty,
  );
}

export function groups(address) {
  const search = new Search();
  const lags = (it) => history("group", address.namespace, it.name);
  const trend = { label: "", cell: (it) => sparkline(lags(it), "lag") };
  const table = groupTable(address, "No groups here. One appears with its first consumer.", trend);

  async function load() {
    const found = await address.get("groups", { search: search.text });
    for (const it of found.rows) if (it.isMeasured) lags(it).add(found.at, { lag: it.lag });
    return found;
  }

  const view = ({ rows, total, isWhole }) => [
    heading(
      "Groups and subscriptions",
      `${plural(total, "group")} in ${address.namespace}`,
      search.view("Search groups"),
    ),
    h(
      "div.problems",
      !isWhole && notice("A coordinator does not answer, so some groups may be missing."),
    ),
    table.view(rows, { total }),
  ];

  return { title: "Groups", load, view };
}
