// Puts the page together.

import { showCurves } from "./curves.js";
import { analysis, byId } from "./data.js";
import { showDetails } from "./details.js";
import { showFailure } from "./failure.js";
import { html } from "./format.js";
import { showGraphs } from "./graph.js";
import { listenToKeys } from "./keys.js";
import { listenToOverview, listenToPointer } from "./pointer.js";
import { showTables } from "./tables.js";
import { Timeline } from "./timeline.js";

byId("title").textContent = byId("title").title = analysis.title;
byId("verdict").textContent = analysis.verdict;
// A failure is the first warning, and has a panel of its own.
byId("warnings").append(
  ...analysis.warnings.slice(analysis.failure ? 1 : 0).map((warning) => html("p", {}, [warning])),
);

/** @type {Timeline} */
const timeline = new Timeline((id) => showDetails(id, timeline));
[listenToPointer, listenToOverview, listenToKeys].forEach((listen) => listen(timeline));
if (analysis.failure) showFailure(analysis.failure, timeline);
showDetails(null, timeline);
showTables(timeline);
showCurves(timeline);
showGraphs(timeline);

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.onchange = () => timeline.refresh();
byId("theme").onclick = () => {
  const { style } = document.documentElement;
  style.colorScheme = style.colorScheme ? "" : prefersDark.matches ? "light" : "dark";
  timeline.refresh();
};
