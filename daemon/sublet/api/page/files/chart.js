// One GPU's last hour: memory stacked by kind, compute as a line, and a mark for each reclaim.

import { element, fill, size, write } from "./elements.js";
import { headline } from "./reclaims.js";

export const HOUR = 3600;
const LAYERS = ["guaranteed", "borrowed", "parked"];
const COMPUTE = LAYERS.length;

export function drawChart(card, gpu, samples, reclaims, step) {
  const end = samples.at(-1)?.at + step;
  const capacity = gpu.capacity / 2 ** 20;
  const points = samples
    .filter((sample) => sample.gpus[gpu.index])
    .map((sample) => ({ x: Math.round(sample.at - end + HOUR), values: sample.gpus[gpu.index] }));
  const stacked = (values, layer) => values.slice(0, layer + 1).reduce((a, b) => a + b);
  const top = Math.max(capacity, ...points.map(({ values }) => stacked(values, COMPUTE - 1)));
  const y = (portion) => (100 - (100 * portion * capacity) / top).toFixed(1);

  const areas = LAYERS.map((name, layer) => {
    const height = (values) => y(stacked(values, layer) / capacity);
    const outline = (run) => `M${run[0].x},100${steps(run, height, step)}V100Z`;
    return path(name, runs(points, step).map(outline));
  });
  const busy = (values) => y(values[COMPUTE] / 100);
  const measured = runs(points.filter(({ values }) => values[COMPUTE] !== null), step);
  const lines = measured.map((run) => `M${run[0].x},${busy(run[0].values)}${steps(run, busy, step)}`);
  const full = path("capacity", [`M0,${y(1)}H${HOUR}`]);
  fill(card.querySelector("svg"), [...areas.reverse(), path("busy", lines), full]);
  write(card.querySelector(".scale"), `dashes at ${size(gpu.capacity)} and 100% of compute`);

  const marks = reclaims.filter((each) => each.gpu === gpu.index).reverse().map((each) => {
    const title = headline(each);
    const mark = element("a", { href: `#${each.id}`, title, ariaLabel: title });
    mark.style.left = `${Math.min(100, (100 * (each.at - end + HOUR)) / HOUR).toFixed(1)}%`;
    return mark;
  });
  fill(card.querySelector(".marks"), marks);
}

// A time with no figures stays empty.
function runs(points, step) {
  const found = [];
  for (const point of points) {
    if (point.x - found.at(-1)?.at(-1).x <= 2 * step) found.at(-1).push(point);
    else found.push([point]);
  }
  return found;
}

function steps(run, height, step) {
  return run.map(({ x, values }, at) => `V${height(values)}H${run[at + 1]?.x ?? x + step}`).join("");
}

function path(name, pieces) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", "path");
  made.setAttribute("class", name);
  made.setAttribute("d", pieces.join(""));
  return made;
}
