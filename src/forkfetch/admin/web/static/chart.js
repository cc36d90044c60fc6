// The throughput chart. Redis keeps only totals, so the history is this tab's own, and lasts from page to page.
const SHORTEST_SPAN = 60;
const LONGEST_SPAN = 600;
const AVERAGED_OVER = 8; // Seconds. Masters add to the totals once a heartbeat, so a shorter window would flicker.
const MARGIN = { left: 58, right: 24, top: 12, bottom: 32 };
const SERIES = ["processed", "failed"];
const STORED_AS = `forkfetch ${import.meta.url}`;

const amount = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });

let samples = JSON.parse(sessionStorage.getItem(STORED_AS) ?? "[]");

export function remember(sample) {
  const last = samples.at(-1);
  if (last && sample.processed >= last.processed && sample.time < last.time + 1) return;
  const keep = (old) => old.time > sample.time - LONGEST_SPAN && old.processed <= sample.processed;
  samples = [...samples.filter(keep), sample];
  sessionStorage.setItem(STORED_AS, JSON.stringify(samples));
}

function rates() {
  return samples.slice(1).map((sample, previous) => {
    const since = samples.find((old, at) => at === previous || old.time >= sample.time - AVERAGED_OVER - 1);
    const rate = (name) => [name, Math.max(sample[name] - since[name], 0) / (sample.time - since.time)];
    return { time: sample.time, ...Object.fromEntries(SERIES.map(rate)) };
  });
}

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.5, 2, 2.5, 4, 5, 7.5, 10].find((step) => power * step >= value);
}

function shape(name, attributes, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", name);
  for (const [attribute, value] of Object.entries(attributes)) element.setAttribute(attribute, value);
  element.textContent = text;
  return element;
}

// Each point's slope is the gentler of those beside it, so that the curve never swings past a measured value.
function curve(points) {
  const secants = points.slice(1).map(([x, y], at) => (y - points[at][1]) / (x - points[at][0]));
  const slope = (at) => {
    const [before, after] = [secants[at - 1] ?? 0, secants[at] ?? 0];
    return before * after <= 0 ? 0 : Math.abs(before) < Math.abs(after) ? before : after;
  };
  const step = ([x, y], at) => {
    const [fromX, fromY] = points[at];
    const third = (x - fromX) / 3;
    return `C${fromX + third},${fromY + third * slope(at)} ${x - third},${y - third * slope(at + 1)} ${x},${y}`;
  };
  return `M${points[0]}${points.slice(1).map(step).join("")}`;
}

function ago(seconds) {
  return seconds === 0 ? "now" : seconds % 60 === 0 ? `${seconds / 60} min ago` : `${seconds} s ago`;
}

export function drawChart() {
  const chart = document.getElementById("chart");
  if (!chart) return;
  const points = rates();
  const now = samples.at(-1).time;
  const span = Math.max(now - (points[0]?.time ?? now), SHORTEST_SPAN);
  const gridStep = roundUp(Math.max(4, ...points.map((point) => point.processed * 1.05)) / 4);
  const [left, right] = [MARGIN.left, chart.clientWidth - MARGIN.right];
  const [top, bottom] = [MARGIN.top, chart.clientHeight - MARGIN.bottom];
  const x = (time) => right - ((now - time) / span) * (right - left);
  const y = (rate) => bottom - (rate / (4 * gridStep)) * (bottom - top);

  const shapes = [];
  for (let line = 0; line <= 4; line++) {
    const level = y(line * gridStep);
    shapes.push(shape("path", { class: "grid", d: `M${left},${level}H${right}` }));
    shapes.push(shape("text", { x: left - 10, y: level + 4, "text-anchor": "end" }, compact.format(line * gridStep)));
  }
  const tickStep = [15, 30, 60, 120].find((step) => (step / span) * (right - left) > 90) ?? 300;
  for (let seconds = 0; seconds <= span; seconds += tickStep) {
    shapes.push(shape("text", { x: x(now - seconds), y: bottom + 20, "text-anchor": "middle" }, ago(seconds)));
  }
  for (const name of points.length ? SERIES : []) {
    const corners = points.map((point) => [x(point.time), y(point[name])]);
    const [cx, cy] = corners.at(-1);
    shapes.push(shape("path", { class: `area ${name}`, d: `${curve(corners)}V${bottom}H${corners[0][0]}Z` }));
    shapes.push(shape("path", { class: `line ${name}`, d: curve(corners) }));
    shapes.push(shape("circle", { class: name, cx, cy, r: 4 }));
    document.getElementById(`rate-${name}`).textContent = amount.format(points.at(-1)[name]);
  }
  chart.replaceChildren(...shapes);
}
