// Calls the broker that served this page.

const TICKET = "klamm-ticket";
const PATIENCE_MS = 30_000;

/** A status of 0 means that there was no answer. */
export class Failure extends Error {
  constructor(status, reason) {
    super(reason);
    this.status = status;
  }
}

export async function call(method, path, body, more = {}) {
  const headers = { "content-type": "application/json", ...more };
  headers[TICKET] = localStorage.getItem(TICKET) ?? "";
  const signal = AbortSignal.timeout(PATIENCE_MS);
  let response;
  let text;
  try {
    response = await fetch(`api/${path}`, { method, headers, signal, body: JSON.stringify(body) });
    text = await response.text();
  } catch {
    throw new Failure(0, "The broker does not answer.");
  }
  const reply = response.headers.get("content-type") === "application/json" ? JSON.parse(text) : {};
  if (response.ok) return reply;
  throw new Failure(response.status, reply.reason ?? `The broker answered ${response.status}.`);
}

export const get = (path, query = {}) => call("GET", `${path}?${new URLSearchParams(query)}`);
export const post = (path, body) => call("POST", path, body);

export function inside(namespace, path) {
  return `in/${namespace.split("/").map(encodeURIComponent).join("/")}/${path}`;
}

/** Without an `authorization`, as whoever the connection's certificate names, or as nobody. */
export async function signIn(authorization) {
  const { ticket } = await call("POST", "session", {}, authorization ? { authorization } : {});
  localStorage.setItem(TICKET, ticket);
}

export async function signOut() {
  await call("DELETE", "session").finally(() => localStorage.removeItem(TICKET));
}
