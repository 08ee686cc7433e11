// The record browser: pages of records, newest on top, and a live tail.

import { h } from "../dom.js";
import { bytes, count, time } from "../format.js";
import { redraw } from "../page.js";
import { badge, button, notice, optionalNumber, quiet, select, Table } from "../widgets.js";
import { inFull, inShort } from "./value.js";

const TAIL_RECORDS = 100;

const keyOf = (record) => `${record.partition}/${record.offset}`;

/** The input that an offset or a time needs beside the choice of it. */
export function placeInput(kind) {
  const types = { offset: { type: "number", min: 0 }, time: { type: "datetime-local", step: 1 } };
  const label = kind === "time" ? "Time" : "Offset";
  const attributes = { name: "at", required: true, placeholder: label, "aria-label": label };
  return kind in types && h("input", { ...attributes, ...types[kind], "data-key": kind });
}

export function place(kind, at) {
  return { offset: { offset: Number(at) }, time: { time: new Date(at).getTime() } }[kind] ?? kind;
}

export class Browser {
  kind = "newest";
  partition = null;
  isLive = true;
  page = null;
  /** The record that is open, at length. */
  opened = null;
  /** Rises with each wish, so that a late answer to an earlier one is dropped. */
  turn = 0;

  constructor(address, topic) {
    this.browse = (partition, show) => address.post("browse", { topic, partition, show });
    const offset = (it) =>
      button(count(it.offset), () => this.toggle(it), {
        class: "opener",
        "aria-expanded": String(this.isOpen(it)),
      });
    const value = (it) => [
      it.misfit && badge(`unlike schema ${it.schema}`, "warn"),
      inShort(it.decoded ?? it.value),
    ];
    this.table = new Table(
      [
        { label: "Time", cell: (it) => h("time", time(it.timestamp)) },
        { label: "Partition", cell: (it) => it.partition, isNumber: true },
        { label: "Offset", cell: offset, isNumber: true },
        { label: "Key", cell: (it) => h("div.key", inShort(it.key)) },
        {
          label: "Value",
          cell: (it) => h("div.value", { onclick: () => this.toggle(it) }, value(it)),
        },
        { label: "Size", cell: (it) => bytes(it.value?.size), isNumber: true },
      ],
      "No records here.",
    );
  }

  async load() {
    if (this.isLive) await this.show({ tail: this.page?.ends ?? {} }, this.page);
  }

  /** A tail's records are added to the `earlier` page, unless more have come than a page holds. */
  async show(show, earlier) {
    const turn = ++this.turn;
    try {
      const page = await this.browse(this.partition, show);
      if (turn !== this.turn) return;
      page.records.reverse();
      // A partition that did not answer goes on from where it was.
      page.ends = { ...(show.tail ?? show.after), ...page.ends };
      page.starts = { ...show.before, ...page.starts };
      const follows = ([index, start]) => start <= earlier.ends[index];
      if (earlier && Object.entries(page.starts).every(follows)) {
        const all = [...page.records, ...earlier.records];
        Object.assign(page, { starts: earlier.starts, hasOlder: earlier.hasOlder });
        page.records = all.slice(0, TAIL_RECORDS);
        for (const { partition, offset } of all.slice(TAIL_RECORDS).reverse()) {
          Object.assign(page, {
            starts: { ...page.starts, [partition]: offset + 1 },
            hasOlder: true,
          });
        }
      }
      Object.assign(this, { page, problem: null });
    } catch (error) {
      if (turn === this.turn) this.problem = error.message;
    }
    redraw();
  }

  go(show, isLive = false) {
    Object.assign(this, { isLive, opened: null });
    if (isLive) this.page = null;
    return this.show(show);
  }

  isOpen(record) {
    return this.opened !== null && keyOf(this.opened) === keyOf(record);
  }

  /** Stops the tail, or the record would move away while it is read. */
  async toggle(record) {
    this.opened = this.isOpen(record) ? null : record;
    this.isLive = false;
    this.turn++;
    redraw();
    if (!this.opened) return;
    try {
      const [whole] = (await this.browse(record.partition, { whole: record.offset })).records;
      if (whole && this.isOpen(whole)) this.opened = whole;
    } catch (error) {
      this.problem = error.message;
    }
    redraw();
  }

  details(record) {
    const row = (label, content) => [h("dt", label), h("dd", content)];
    const left = record.headerCount - record.headers.length;
    const header = ([name, value]) => h("div", inFull(name), inFull(value));
    return h(
      "dl.record",
      row("Key", inFull(record.key)),
      record.decoded &&
        row(["Value", h("small", `schema ${record.schema}`)], inFull(record.decoded)),
      row(record.decoded ? "As stored" : "Value", [
        record.misfit && notice(record.misfit),
        inFull(record.value),
      ]),
      record.headerCount > 0 &&
        row("Headers", [
          h("div.headers", record.headers.map(header)),
          left > 0 && quiet(`and ${count(left)} more`),
        ]),
    );
  }

  toolbar(partitions) {
    const onsubmit = (event) => {
      event.preventDefault();
      const { partition, at } = Object.fromEntries(new FormData(event.target));
      this.partition = optionalNumber(partition);
      if (this.kind === "newest") this.go({ tail: {} }, true);
      else this.go({ from: place(this.kind, at) });
    };
    const onchange = ({ target, currentTarget: form }) => {
      if (target.name === "kind") this.kind = target.value;
      redraw();
      if (form.checkValidity()) form.requestSubmit();
    };
    const kinds = {
      newest: "Newest",
      earliest: "Oldest",
      offset: "From an offset",
      time: "From a time",
    };
    const partition = { name: "partition", type: "number", min: 0, max: partitions - 1 };
    const follow = () => {
      if (this.isLive) this.isLive = false;
      else this.go({ tail: {} }, true);
      redraw();
    };
    return h(
      "form.toolbar",
      { onsubmit, onchange },
      select("kind", Object.entries(kinds), { value: this.kind, "aria-label": "Start" }),
      h("span", placeInput(this.kind)),
      h("input", {
        ...partition,
        value: this.partition,
        placeholder: "All partitions",
        "aria-label": "Partition",
      }),
      h("button", "Show"),
      h("span.spacer"),
      button("Live", follow, { class: "live", "aria-pressed": String(this.isLive) }),
      button("Newer", () => this.go({ after: this.page.ends }), {
        disabled: this.isLive || !this.page,
      }),
      button("Older", () => this.go({ before: this.page.starts }), {
        disabled: !this.page?.hasOlder,
      }),
    );
  }

  view(partitions) {
    const failures = Object.entries(this.page?.failures ?? {});
    const [index, cause] = failures[0] ?? [];
    const expand = (record) => this.isOpen(record) && this.details(this.opened);
    return [
      this.toolbar(partitions),
      h(
        "div.problems",
        this.problem && notice(this.problem, "bad"),
        cause &&
          notice(
            `${count(failures.length)} of the partitions cannot be read. Partition ${index}: ${cause}`,
          ),
      ),
      this.page && h("div.records", this.table.view(this.page.records, { key: keyOf, expand })),
    ];
  }
}
