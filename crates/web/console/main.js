// Signs in, follows the address, and keeps the page fresh.

import { get, signIn, signOut } from "./api.js";
import { h, patch } from "./dom.js";
import { Address, REDRAW, RELOAD } from "./page.js";
import { brokers } from "./pages/brokers.js";
import { clients } from "./pages/clients.js";
import { group } from "./pages/group.js";
import { groups } from "./pages/groups.js";
import { links } from "./pages/links.js";
import { namespaces } from "./pages/namespaces.js";
import { topic } from "./pages/topic.js";
import { topics } from "./pages/topics.js";
import { signInView } from "./sign-in.js";
import { button, notice, select } from "./widgets.js";

const REFRESH_MS = 2000;
const PAGES = new Map(
  Object.entries({ brokers, namespaces, topics, topic, groups, group, clients, links }),
);
const SECTIONS = { topic: "topics", group: "groups" };

const app = document.getElementById("app");
/** Who is signed in, and the page with what it last loaded. Both are null while nobody is. */
let me = null;
let visit = null;

async function enter() {
  visit = null;
  try {
    me = await get("session").catch((error) => {
      if (error.status !== 401) throw error;
      return signIn().then(() => get("session"));
    });
    navigate();
  } catch (error) {
    me = null;
    if (error.status === 401) return app.replaceChildren(signInView(enter));
    app.replaceChildren(h("main.sign-in", notice(error.message, "bad")));
    setTimeout(enter, REFRESH_MS);
  }
}

function navigate() {
  if (!me) return;
  const address = new Address(location.hash, me.namespace);
  if (!PAGES.has(address.page)) address.page = me.seesCluster ? "brokers" : "topics";
  visit = { address, page: PAGES.get(address.page)(address), key: location.hash, loads: 0 };
  document.title = `${visit.page.title} · Klamm`;
  document.querySelector("dialog")?.close();
  draw();
  refresh();
}

/** One load at a time. A call meanwhile has another follow it at once. */
async function refresh() {
  const own = visit;
  if (!own) return;
  own.isWanted = true;
  if (own.isLoading || document.hidden) return;
  clearTimeout(own.timer);
  Object.assign(own, { isWanted: false, isLoading: true });
  try {
    Object.assign(own, { data: await own.page.load(), error: null });
  } catch (error) {
    own.error = error;
  }
  own.isLoading = false;
  if (own !== visit) return;
  if (own.error?.status === 401) return enter();
  // Each refusal is a line of the audit log, and what it guards must not stay on the screen.
  const isRefused = own.error?.status === 403;
  if (isRefused || own.error?.status === 404) own.data = null;
  draw();
  // A rate takes two readings, so the second comes early.
  const pause = own.isWanted ? 0 : own.loads++ ? REFRESH_MS : REFRESH_MS / 3;
  if (!isRefused) own.timer = setTimeout(() => own === visit && refresh(), pause);
}

function sidebar({ address }) {
  const section = SECTIONS[address.page] ?? address.page;
  const link = (page, label) =>
    h("a", { href: address.to(page), "aria-current": page === section && "page" }, label);
  const isInside = !["brokers", "namespaces"].includes(section);
  const onchange = ({ target }) => {
    location.hash = address.to(isInside ? section : "topics", { namespace: target.value });
  };
  const options = [...new Set([...me.namespaces, address.namespace])].map((name) => [name, name]);
  const chosen = { value: address.namespace, "data-key": address.namespace, onchange };
  return h(
    "nav",
    h("a.brand", { href: "#/" }, h("img", { src: "icon.svg", alt: "" }), "Klamm"),
    me.seesCluster && link("brokers", "Brokers"),
    link("namespaces", "Namespaces"),
    h("label", h("span", "Namespace"), select("namespace", options, chosen)),
    link("topics", "Topics"),
    link("groups", "Groups"),
    link("clients", "Clients"),
    link("links", "Links"),
    h(
      "footer",
      !me.isAnonymous && h("span.user", me.user),
      me.isAnonymous
        ? me.hasLogins && button("Sign in", askForLogin)
        : button("Sign out", () => signOut().finally(enter)),
      h("span", `Klamm ${me.version}`),
    ),
  );
}

function askForLogin() {
  me = visit = null;
  app.replaceChildren(signInView(enter));
}

function draw() {
  if (!visit) return;
  const { page, data, error, key } = visit;
  const content = h(
    "main",
    { "data-key": key, "aria-busy": !data && !error && "true" },
    h("div.problems", error && notice(error.message, "bad")),
    data && h(error ? "div.page.stale" : "div.page", page.view(data)),
  );
  const wanted = h("div.shell", sidebar(visit), content);
  if (app.firstChild) patch(app.firstChild, wanted);
  else app.append(wanted);
}

addEventListener("hashchange", navigate);
addEventListener(REDRAW, draw);
addEventListener(RELOAD, refresh);
document.addEventListener("visibilitychange", refresh);
enter();
