// Builds elements. A string only ever becomes a text node or an attribute's value, never markup.

const SVG = "http://www.w3.org/2000/svg";
const EVENTS = ["onclick", "onchange", "oninput", "onsubmit", "onpointermove", "onpointerleave"];

function fill(element, classes, content) {
  if (classes.length) element.setAttribute("class", classes.join(" "));
  const attributes = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (EVENTS.includes(name)) element[name] = value;
    else if (value === true) element.setAttribute(name, "");
    else if (value !== false && value != null) element.setAttribute(name, value);
  }
  element.append(...content.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

/** As in `h("a.quiet", {href}, "text", child)`. The attributes may be left out. */
export function h(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElement(tag), classes, content);
}

export function svg(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  return fill(document.createElementNS(SVG, tag), classes, content);
}

/** Makes `shown` like `wanted` in place, so that a refresh keeps focus, selection and typed text. */
export function patch(shown, wanted) {
  if (shown.nodeName !== wanted.nodeName || shown.dataset?.key !== wanted.dataset?.key) {
    shown.replaceWith(wanted);
  } else if (shown.nodeType === Node.TEXT_NODE) {
    if (shown.data !== wanted.data) shown.data = wanted.data;
  } else {
    for (const name of shown.getAttributeNames()) {
      if (!wanted.hasAttribute(name)) shown.removeAttribute(name);
    }
    for (const { name, value } of wanted.attributes) {
      if (shown.getAttribute(name) !== value) shown.setAttribute(name, value);
    }
    for (const event of EVENTS) shown[event] = wanted[event];
    const [old, fresh] = [[...shown.childNodes], [...wanted.childNodes]];
    for (const [place, child] of fresh.entries()) {
      if (old[place]) patch(old[place], child);
      else shown.append(child);
    }
    for (const child of old.slice(fresh.length)) child.remove();
  }
}
