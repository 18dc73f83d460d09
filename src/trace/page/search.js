// What the words in the search box stand for.

import { batchesOf, header, spans } from "./data.js";

/**
 * The spans of some labels.
 * @param {(label: Label, id: number) => boolean} isWanted
 * @returns {Filter}
 */
export function withLabel(isWanted) {
  const wanted = header.labels.map(isWanted);
  return (id) => wanted[spans[id][1]];
}

/**
 * The batches of some traits.
 * @param {string[]} names
 * @returns {Filter}
 */
export function withTraits(names) {
  const bands = new Set(names.flatMap((name) => batchesOf.get(name) ?? []));
  return (id) => bands.has(id);
}

/**
 * A trait's whole name finds only its batches, and a band's with a number, such as "REML 3", only those bands. Other
 * text may be any part of a name, a path, an op or a trait.
 * @param {string} typed
 * @returns {Filter}
 */
export function matching(typed) {
  const text = typed.trim().toLowerCase();
  const traits = [...batchesOf.keys()].filter((name) => name.toLowerCase().includes(text));
  const exact = traits.filter((name) => name.toLowerCase() === text);
  if (exact.length > 0) return withTraits(exact);

  const digits = text.slice(text.lastIndexOf(" ") + 1);
  const stem = /^\d+$/.test(digits) ? text.slice(0, -digits.length).trim() : null;
  const isLoop = withLabel(({ name }) => name.toLowerCase() === stem);
  const isNamed = withLabel(({ name, path, op }) => [name, path, op].some((own) => own?.toLowerCase().includes(text)));
  const isBatch = withTraits(traits);
  return (id) => isNamed(id) || isBatch(id) || (isLoop(id) && spans[id][4] === Number(digits));
}
