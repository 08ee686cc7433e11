// The form for a password or a token.

import { signIn } from "./api.js";
import { h } from "./dom.js";
import { field, form } from "./widgets.js";

function authorization({ user, password, token }) {
  if (token.trim()) return `Bearer ${token.trim()}`;
  const utf8 = new TextEncoder().encode(`${user}:${password}`);
  return `Basic ${btoa(String.fromCodePoint(...utf8))}`;
}

export function signInView(done) {
  const content = [
    field("User", h("input", { name: "user", autocomplete: "username", autofocus: true })),
    field(
      "Password",
      h("input", { name: "password", type: "password", autocomplete: "current-password" }),
    ),
    h(
      "details",
      h("summary", "Use a token instead"),
      field("Token", h("input", { name: "token", type: "password", autocomplete: "off" })),
    ),
  ];
  const submit = (values) => signIn(authorization(values)).then(done);
  return h(
    "main.sign-in.card",
    h("h1.brand", h("img", { src: "icon.svg", alt: "" }), "Klamm"),
    form(content, h("button.primary", "Sign in"), submit),
  );
}
