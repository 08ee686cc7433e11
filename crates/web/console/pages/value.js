// Shows a record's bytes: as JSON, as text, or in hexadecimal.

import { h } from "../dom.js";
import { bytes } from "../format.js";
import { quiet } from "../widgets.js";

const SHORT_CHARACTERS = 300;
const MAX_HEX_BYTES = 16_384;
/** Longer JSON is shown as it is. */
const MAX_COLOURED = 100_000;
const MAX_DEPTH = 40;
const TOKEN = /"(?:[^"\\]|\\.)*"(?:\s*:)?|\{\s*\}|\[\s*\]|[{}[\],]|[^\s{}[\],"]+/g;

const readings = new WeakMap();

/** Has `text` unless the bytes are not UTF-8, or hold controls other than white space. */
function read(field) {
  if (!readings.has(field)) {
    const raw = Uint8Array.from(atob(field.base64), (character) => character.charCodeAt(0));
    const isCut = raw.length < field.size;
    let text;
    try {
      text = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(raw, {
        stream: isCut,
      });
    } catch {}
    readings.set(field, { raw, isCut, text: /[^\P{Cc}\t\n\r]/u.test(text) ? undefined : text });
  }
  return readings.get(field);
}

function isJson(text) {
  try {
    return text.length <= MAX_COLOURED && JSON.parse(text) instanceof Object;
  } catch {
    return false;
  }
}

/** Lays out the text's own tokens, since parsing would round large numbers. */
function coloured(text, isIndented) {
  let depth = 0;
  const line = (flat) => (isIndented ? `\n${"  ".repeat(Math.min(depth, MAX_DEPTH))}` : flat);
  const tokens = text.match(TOKEN);
  return (isIndented ? tokens : tokens.slice(0, 80)).map((token) => {
    if (token === ",") return `,${line(" ")}`;
    if (token === "{" || token === "[") {
      depth++;
      return token + line("");
    }
    if (token === "}" || token === "]") {
      depth--;
      return line("") + token;
    }
    if (!token.startsWith('"')) return h("span.literal", token);
    return token.endsWith(":") ? [h("span.name", token), " "] : h("span.string", token);
  });
}

const hex = (raw) => Array.from(raw, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

function dump(raw) {
  const lines = [];
  for (let at = 0; at < raw.length; at += 16) {
    const row = raw.subarray(at, at + 16);
    const letters = String.fromCharCode(...row).replace(/[^ -~]/g, "·");
    lines.push(`${at.toString(16).padStart(4, "0")}  ${hex(row).padEnd(48)} ${letters}`);
  }
  return lines.join("\n");
}

export function inShort(field) {
  if (!field?.size) return quiet(field ? "empty" : "null");
  const { raw, text } = read(field);
  if (text === undefined) return h("code.binary", hex(raw.subarray(0, SHORT_CHARACTERS / 3)));
  return h("code", isJson(text) ? coloured(text, false) : text.slice(0, SHORT_CHARACTERS));
}

export function inFull(field) {
  if (!field?.size) return quiet(field ? "empty" : "null");
  const { raw, text } = read(field);
  const shown = text === undefined ? raw.subarray(0, MAX_HEX_BYTES) : raw;
  return [
    h("pre", text === undefined ? dump(shown) : isJson(text) ? coloured(text, true) : text),
    shown.length < field.size && quiet(`The first ${bytes(shown.length)} of ${bytes(field.size)}.`),
  ];
}
