// The parts that pages share.

import { chart } from "./chart.js";
import { h } from "./dom.js";
import { byteRate, count, perSecond } from "./format.js";
import { redraw, reload } from "./page.js";

const ROWS_AT_FIRST = 100;

export function heading(title, about, ...actions) {
  return h("header.heading", h("div", h("h1", title), h("p", about)), h("div.actions", actions));
}

/** `tone` is good, warn, bad or plain. */
export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);
export const quiet = (text) => h("span.quiet", text);
export const notice = (text, tone = "warn") => h(`p.notice.${tone}`, { role: "status" }, text);

export function button(label, onclick, attributes = {}) {
  return h("button", { type: "button", onclick, ...attributes }, label);
}

export function tiles(...all) {
  const tile = ([label, value, note]) =>
    h("div.card.tile", h("dt", label), h("dd", value), h("dd.quiet", note));
  return h("dl.tiles", all.map(tile));
}

export function trafficCharts(rates) {
  return h(
    "div.pair",
    chart("Throughput", rates, { bytesIn: "In", bytesOut: "Out" }, byteRate),
    chart("Records", rates, { recordsIn: "In" }, perSecond),
  );
}

/** Changes its colour as it fills. */
export function meter(value, max) {
  return h("meter", { value, max, low: 0.8 * max, high: 0.95 * max, optimum: 0 });
}

/** How much of a limit is used. Either may be unknown. */
export function usage(used, limit, format) {
  if (used == null || limit == null) return format(used);
  return h(
    "span.usage",
    h("span", format(used), quiet(` of ${format(limit)}`)),
    meter(used, limit),
  );
}

/** A column is `{label, cell}`. With `sort` it can be sorted by, and with `isNumber` it is set right. */
export class Table {
  shown = ROWS_AT_FIRST;

  constructor(columns, empty) {
    this.columns = columns;
    this.empty = empty;
  }

  /** `total` counts the rows that the broker has left out too. `expand` adds what goes under a row. */
  view(rows, { total = rows.length, key, expand } = {}) {
    if (rows.length === 0) return h("p.card.empty", this.empty);
    const { columns, sortedBy, direction } = this;
    const order = (a, b) => {
      const [x, y] = [sortedBy.sort(a) ?? -1, sortedBy.sort(b) ?? -1];
      return direction * (x < y ? -1 : Number(x > y));
    };
    const row = (item) => {
      const cells = columns.map((it) => h(it.isNumber ? "td.number" : "td", it.cell(item)));
      const more = expand?.(item);
      return h(
        "tbody",
        { "data-key": key?.(item) },
        h("tr", cells),
        more && h("tr.more", h("td", { colspan: columns.length }, more)),
      );
    };
    const page = (sortedBy ? rows.toSorted(order) : rows).slice(0, this.shown);
    const showMore = () => {
      this.shown *= 4;
      redraw();
    };
    return h(
      "div.card.table",
      h(
        "table",
        h(
          "thead",
          h(
            "tr",
            columns.map((column) => this.head(column)),
          ),
        ),
        page.map(row),
      ),
      page.length < total &&
        h(
          "footer",
          quiet(`${count(page.length)} of ${count(total)}`),
          page.length < rows.length
            ? button("Show more", showMore)
            : quiet("Search for the others."),
        ),
    );
  }

  head(column) {
    const isSorted = this.sortedBy === column;
    const sort = () => {
      this.direction = isSorted ? -this.direction : column.isNumber ? -1 : 1;
      this.sortedBy = column;
      redraw();
    };
    return h(
      column.isNumber ? "th.number" : "th",
      { scope: "col", "aria-sort": isSorted && (this.direction > 0 ? "ascending" : "descending") },
      column.sort ? button(column.label, sort) : column.label,
    );
  }
}

export function numbers(label, value, format = count) {
  return { label, cell: (row) => format(value(row)), sort: value, isNumber: true };
}

export const texts = (label, value) => ({ label, cell: value, sort: value });

/** A box whose `text` the page passes on to the broker. */
export class Search {
  text = "";

  view(label) {
    const oninput = ({ target }) => {
      this.text = target.value.trim();
      reload();
    };
    return h("input", { type: "search", placeholder: label, "aria-label": label, oninput });
  }
}

export function field(label, input, hint) {
  return h("div.field", h("label", h("span", label), input), hint && h("small", hint));
}

export function select(name, options, attributes = {}) {
  const { value, ...rest } = attributes;
  const option = ([own, label]) => h("option", { value: own, selected: own === value }, label);
  return h("select", { name, ...rest }, options.map(option));
}

export const optionalNumber = (text) => (text === "" || text == null ? null : Number(text));

/** Lines of NAME=VALUE. */
export function pairs(text) {
  const lines = text.split("\n").filter((line) => line.trim());
  return lines.map((line) => {
    const [name, value] = line.split(/=(.*)/s);
    if (value === undefined) throw new Error(`Write "${line}" as NAME=VALUE.`);
    return [name.trim(), value.trim()];
  });
}

/** Shows why `submit` failed, and keeps what was typed. */
export function form(content, buttons, submit) {
  const problem = h("p.notice.bad", { role: "alert", hidden: true });
  const footer = h("fieldset.buttons", buttons);
  const onsubmit = async (event) => {
    event.preventDefault();
    const values = Object.fromEntries(new FormData(event.target));
    footer.disabled = true;
    try {
      await submit(values);
    } catch (error) {
      problem.textContent = error.message;
      problem.hidden = false;
    }
    footer.disabled = false;
  };
  return h("form", { onsubmit }, content, problem, footer);
}

/** `submit` returns what to tell once the dialog has closed. */
export function ask(title, verb, content, submit) {
  const buttons = [button("Cancel", () => dialog.close()), h("button.primary", verb)];
  const send = async (values) => {
    const toast = h("p.toast", { role: "status" }, await submit(values));
    dialog.close();
    document.body.append(toast);
    setTimeout(() => toast.remove(), 5000);
    reload();
  };
  const dialog = h("dialog", { "aria-label": title }, h("h2", title), form(content, buttons, send));
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}
