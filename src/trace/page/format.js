// Numbers as text, and elements. Text enters the page only through `append`, which never reads it as markup.

/** @param {number} value */
export const figures = (value) => value.toFixed(Number(value < 99.95) + Number(value < 9.995));

/** @param {number} part */
export const percent = (part) => `${(100 * part).toFixed(Number(part < 0.0995))}%`;

/** @param {number} value */
export const whole = (value) => value.toLocaleString("en");

/**
 * @param {number} value
 * @param {string[]} units Each is 1,000 of the one before.
 */
function scaled(value, units) {
  const power = Math.min(Math.max(Math.floor(Math.log10(value / 0.9995) / 3), 0), units.length - 1);
  return `${power === 0 ? Math.round(value) : figures(value / 1000 ** power)} ${units[power]}`;
}

/** @param {number} nanoseconds */
export const duration = (nanoseconds) => scaled(nanoseconds, ["ns", "µs", "ms", "s"]);

/** @param {number} count */
export const bytes = (count) => scaled(count, ["B", "kB", "MB", "GB", "TB"]);

/** @param {number} count */
export const flops = (count) => scaled(count, ["FLOP", "kFLOP", "MFLOP", "GFLOP", "TFLOP"]);

/**
 * A time since the start, with the digits that tell it from one `step` later.
 * @param {number} time
 * @param {number} step
 */
export function instant(time, step) {
  const [size, unit] = step >= 5e8 ? [1e9, "s"] : [1e6, "ms"];
  const decimals = Math.max(0, Math.ceil(Math.log10(size / Math.max(step, 1)) - 1e-9));
  return `${(time / size).toFixed(decimals)} ${unit}`;
}

/**
 * @param {number} value
 * @param {number} digits
 */
export function precise(value, digits = 4) {
  const size = Math.abs(value);
  if (size !== 0 && (size < 1e-3 || size >= 1e9)) return Number(value.toPrecision(digits)).toExponential();
  return value.toLocaleString("en", { maximumSignificantDigits: digits });
}

/** @typedef {Record<string, string | number | ((event: Event) => void)>} Attributes A function is a listener. */

/**
 * @template {Element} T
 * @param {T} element
 * @param {Attributes} attributes
 * @param {(Node | string)[]} children
 */
function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, String(value));
  }
  children.forEach((child) => element.append(child));
  return element;
}

/** @type {(tag: string, attributes?: Attributes, children?: (Node | string)[]) => HTMLElement} */
export const html = (tag, attributes = {}, children = []) => fill(document.createElement(tag), attributes, children);

/** @type {(tag: string, attributes?: Attributes, children?: (Node | string)[]) => SVGElement} */
export const svg = (tag, attributes = {}, children = []) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {string} colour */
export const swatch = (colour) => html("span", { class: "swatch", style: `background: var(--${colour})` });

/**
 * What makes an element act on a click, and on Enter or Space.
 * @param {() => void} act
 * @returns {Attributes}
 */
export const pressable = (act) => ({
  tabindex: 0,
  click: act,
  keydown: (event) => {
    if (!["Enter", " "].includes(/** @type {KeyboardEvent} */ (event).key)) return;
    event.preventDefault();
    act();
  },
});

/** @type {(text: string, act: () => void) => HTMLElement} */
export const link = (text, act) => html("button", { class: "link", click: act }, [text]);

/** @param {(string | Node)[][]} facts Each is a term and then its contents. One with none is left out. */
export function definitions(facts) {
  const known = facts.filter((fact) => fact.length > 1);
  const entries = known.flatMap(([term, ...rest]) => [html("dt", {}, [term]), html("dd", {}, rest)]);
  return html("dl", {}, entries);
}

/** @param {string} path It may then break after each slash. */
export const breakable = (path) => path.split(/(?<=\/)/).flatMap((part) => [part, html("wbr")]);

/** @type {(count: number, noun: string) => string} */
export const counted = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
