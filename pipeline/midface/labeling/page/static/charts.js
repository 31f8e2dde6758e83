// Draw a small line chart whose y-axis runs from 0 to 100%.

import { createSvgElement, formatPercent } from "./dom.js";

const WIDTH = 170;
const HEIGHT = 112;
const PLOT = { left: 31, right: 165, top: 6, bottom: 96 };

/** `points` and `marker` are [x, y] pairs. The x-axis runs from 0 to `maxX`. */
export function createLineChart({ title, points, marker, maxX, formatX }) {
  const scaleX = (x) => PLOT.left + ((PLOT.right - PLOT.left) * x) / maxX;
  const scaleY = (y) => PLOT.bottom - (PLOT.bottom - PLOT.top) * y;
  const chart = createSvgElement("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title });
  for (const tick of [0, 0.5, 1]) {
    const y = scaleY(tick);
    chart.append(
      createSvgElement("line", { x1: PLOT.left, x2: PLOT.right, y1: y, y2: y }),
      createSvgElement("text", { x: PLOT.left - 4, y: y + 3, "text-anchor": "end" }, formatPercent(tick)),
    );
  }
  if (!points.length) return chart;
  const line = points.map(([x, y]) => `${scaleX(x)},${scaleY(y)}`).join(" ");
  const [startX, endX] = [points[0], points.at(-1)].map(([x]) => scaleX(x));
  chart.append(
    createSvgElement("text", { x: PLOT.left, y: HEIGHT - 3 }, formatX(0)),
    createSvgElement("text", { x: PLOT.right, y: HEIGHT - 3, "text-anchor": "end" }, formatX(maxX)),
    createSvgElement("polygon", { points: `${startX},${PLOT.bottom} ${line} ${endX},${PLOT.bottom}` }),
    createSvgElement("polyline", { points: line }),
    createSvgElement("circle", { cx: scaleX(marker[0]), cy: scaleY(marker[1]), r: 3.5 }),
  );
  return chart;
}
