// Numbers and times as people read them. What is not known is a dash.

export const UNKNOWN = "–";
const whole = new Intl.NumberFormat("en");
const rough = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

const known = (format) => (value) => (value == null ? UNKNOWN : format(value));

export const count = known(whole.format);
export const compact = known(short.format);
export const perSecond = known((value) => `${short.format(value)}/s`);

export const bytes = known((value) => {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(value / 0.9995, 1)) / 3), units.length - 1);
  return `${rough.format(value / 1000 ** power)} ${units[power]}`;
});

export const byteRate = known((value) => `${bytes(value)}/s`);

export const duration = known((seconds) => {
  const spans = { d: 86_400, h: 3600, min: 60 };
  const [unit, span] = Object.entries(spans).find(([, span]) => seconds >= 2 * span) ?? ["s", 1];
  return `${whole.format(Math.floor(seconds / span))} ${unit}`;
});

/** In the browser's time zone. A record may carry any number, or none. */
export function time(ms) {
  const local = new Date(ms - new Date(ms).getTimezoneOffset() * 60_000);
  if (ms < 0 || Number.isNaN(local.getTime())) return UNKNOWN;
  return local.toISOString().replace("T", " ").slice(0, -1);
}

export const clock = (ms) => time(ms).slice(-12, -4);

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
