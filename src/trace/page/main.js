// Puts the page together.

import { showCurves } from "./curves.js";
import { analysis, byId } from "./data.js";
import { showDetails } from "./details.js";
import { html } from "./format.js";
import { showGraphs } from "./graph.js";
import { showTables } from "./tables.js";
import { Timeline } from "./timeline.js";

byId("title").textContent = byId("title").title = analysis.title;
byId("verdict").textContent = analysis.verdict;
byId("warnings").append(...analysis.warnings.map((warning) => html("p", {}, [warning])));

/** @type {Timeline} */
const timeline = new Timeline((id) => showDetails(id, timeline));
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
