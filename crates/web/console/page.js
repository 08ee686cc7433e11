// What every page has: its address, and a way to be drawn again.
//
// A page is a function from its address to `{title, load, view}`. `load` is called every two seconds
// while the page can be seen, and `view` makes elements of what it returned.

import { get, inside, post } from "./api.js";

export const REDRAW = "redraw";
export const RELOAD = "reload";

export const redraw = () => dispatchEvent(new Event(REDRAW));
export const reload = () => dispatchEvent(new Event(RELOAD));

export class Address {
  constructor(hash, home) {
    const [page, query] = hash.replace(/^#\/?/, "").split(/\?(.*)/s);
    this.page = page;
    this.query = Object.fromEntries(new URLSearchParams(query));
    this.namespace = this.query.namespace ?? home;
  }

  /** The link to a page, in the same namespace unless `query` names another. */
  to(page, query = {}) {
    return `#/${page}?${new URLSearchParams({ namespace: this.namespace, ...query })}`;
  }

  get(path, query) {
    return get(inside(this.namespace, path), query);
  }

  post(path, body) {
    return post(inside(this.namespace, path), body);
  }
}
