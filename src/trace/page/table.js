// A table that sorts by any column, and shows its rows a page at a time.

import { html, link, pressable, whole } from "./format.js";

const PAGE = 500;

/**
 * @template T
 * @param {Column<T>[]} columns
 * @param {T[]} items In the order in which they are first shown.
 * @param {{ first?: number, hint?: (item: T) => string, press?: (item: T) => (() => void) | undefined }} options
 * @returns {HTMLElement[]}
 */
export function table(columns, items, { first = Infinity, hint, press }) {
  let [shown, order] = [first, items];
  const [body, more] = [html("tbody"), link("", showMore)];
  /** @param {T} item */
  const toRow = (item) => {
    const [cells, act] = [columns.map(({ cell }) => html("td", {}, cell(item))), press?.(item)];
    return html("tr", { title: hint?.(item) ?? "", ...(act && pressable(act)) }, cells);
  };

  function fill() {
    order.slice(body.childElementCount, shown).forEach((item) => body.append(toRow(item)));
    more.textContent = `Show ${whole(Math.min(order.length - shown, PAGE))} more`;
    more.hidden = shown >= order.length;
  }

  function showMore() {
    const next = shown;
    shown += PAGE;
    fill();
    /** @type {HTMLElement} */ (body.children[next]).focus();
  }

  /** @type {(heading: HTMLElement, column: Column<T>) => void} */
  function sort(heading, { key }) {
    // Names begin at A, and figures at the largest.
    const [usual, other] =
      typeof key(items[0]) === "string" ? ["ascending", "descending"] : ["descending", "ascending"];
    const direction = heading.ariaSort === usual ? other : usual;
    headings.forEach((own) => (own.ariaSort = own === heading ? direction : null));
    const { compare } = new Intl.Collator("en", { numeric: true });
    /** @type {(a: number | string, b: number | string) => number} */
    const gap = (a, b) => (typeof a === "string" ? compare(a, String(b)) : a - Number(b));
    order = items.toSorted((a, b) => gap(key(a), key(b)) * (direction === "ascending" ? 1 : -1));
    body.replaceChildren();
    fill();
  }

  /** @type {HTMLElement[]} */
  const headings = columns.map((column, j) =>
    html("th", { scope: "col" }, [html("button", { click: () => sort(headings[j], column) }, [column.name])]),
  );
  fill();
  return items.length === 0 ? [] : [html("table", {}, [html("thead", {}, [html("tr", {}, headings)]), body]), more];
}
