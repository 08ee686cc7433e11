// Namespaces, and how much of their quotas they use.

import { get } from "../api.js";
import { h } from "../dom.js";
import { byteRate, bytes, count, plural } from "../format.js";
import { heading, numbers, quiet, Search, Table, usage } from "../widgets.js";

/** A tenant's limit is shared by its namespaces, so it stands under each one's own. */
function shared(it, name, format, used) {
  const limit = it.tenantLimits[name];
  return (
    limit != null &&
    h("small", `Tenant: ${used == null ? "" : `${format(used)} of `}${format(limit)}`)
  );
}

function stored(it) {
  if (it.storedBytes == null) return quiet("No quota");
  return [
    usage(it.storedBytes, it.limits.bytes, bytes),
    shared(it, "bytes", bytes, it.tenantStoredBytes),
  ];
}

/** The limit holds on each broker, so the busiest is what counts. */
function connections(it) {
  const limit = it.limits.connections;
  const own = limit == null ? count(it.connections) : usage(it.mostConnections, limit, count);
  return [
    own,
    limit != null && h("small", "On its busiest broker"),
    shared(it, "connections", count),
  ];
}

function rateLimit(label, name) {
  const own = (it) => (it.limits[name] == null ? quiet("None") : byteRate(it.limits[name]));
  return { label, cell: (it) => [own(it), shared(it, name, byteRate)], isNumber: true };
}

export function namespaces(address) {
  const search = new Search();
  const name = (it) => h("a", { href: address.to("topics", { namespace: it.name }) }, it.name);
  const partitions = (it) => [
    usage(it.partitions, it.limits.partitions, count),
    shared(it, "partitions", count),
  ];
  const table = new Table(
    [
      { label: "Namespace", cell: name, sort: (it) => it.name },
      numbers("Topics", (it) => it.topics),
      { ...numbers("Partitions", (it) => it.partitions), cell: partitions },
      { ...numbers("Stored", (it) => it.storedBytes), cell: stored },
      { ...numbers("Connections", (it) => it.connections), cell: connections },
      rateLimit("Write limit", "producerRate"),
      rateLimit("Read limit", "consumerRate"),
    ],
    "No namespace whose settings you may see.",
  );

  const view = ({ rows, total }) => [
    heading("Namespaces", plural(total, "namespace"), search.view("Search namespaces")),
    table.view(rows, { total }),
  ];

  return { title: "Namespaces", load: () => get("namespaces", { search: search.text }), view };
}
