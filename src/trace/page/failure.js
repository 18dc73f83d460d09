// The panel that opens the page of a run that failed.

import { analysis, batchesOf, byId } from "./data.js";
import { breakable, definitions, html, link, precise, whole } from "./format.js";
import { withTraits } from "./search.js";

const MOST_TRAITS = 8;

/** @type {(failure: Failure, actions: Actions) => void} */
export function showFailure({ cause, node, problem, bands, ridges, span }, actions) {
  const failed = analysis.traits.filter((effort) => effort.has_failed);
  const traits = failed.slice(0, MOST_TRAITS).map(({ name, outcome }) => {
    const find = () => actions.highlight(name, withTraits([name]));
    return batchesOf.get(name)?.length ? link(`${name}: ${outcome}`, find) : html("div", {}, [`${name}: ${outcome}`]);
  });
  const more = failed.length > MOST_TRAITS ? [`and ${whole(failed.length - MOST_TRAITS)} more`] : [];
  const place = node === null ? [] : span === null ? breakable(node) : [link(node, () => actions.reveal(span))];
  const ladder = ridges.length > 0 ? ridges.map((ridge) => precise(ridge, 3)).join(", ") : "None was tried.";
  const facts = [
    ["Traits", ...traits, ...more],
    [problem === null ? "Last work" : "Last breakdown", ...place],
    ["Within", ...(bands.length > 0 ? [bands.join(" › ")] : [])],
    ["Problem", ...(problem === null ? [] : [problem])],
    ["Last ridges", ...(problem === null ? [] : [ladder])],
  ];
  byId("failure").append(html("h2", {}, [`The run did not succeed: ${cause}.`]), definitions(facts));
  byId("failure").hidden = false;
}
