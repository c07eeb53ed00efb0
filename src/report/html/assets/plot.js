
// Scales, axes and frames for the charts.

function evenTicks(low, high, wanted, steps) {
  const rough = (high - low) / wanted;
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = steps?.find((each) => each >= rough) ?? [1, 2, 5, 10].map((m) => m * power).find((each) => each >= rough);
  const first = Math.ceil(low / step - 1e-9);
  return Array.from({ length: 2 * wanted + 2 }, (_, index) => Number(((first + index) * step).toPrecision(12)))
    .filter((tick) => tick <= high + step * 1e-9);
}

function logTicks(low, high, wanted) {
  const decades = Math.log10(high / low);
  const multiples = decades * 3 <= wanted + 1 ? [1, 2, 5] : decades * 2 <= wanted + 1 ? [1, 3] : [1];
  const stride = Math.max(1, Math.ceil(decades / (wanted + 1)));
  const ticks = [];
  for (let power = Math.floor(Math.log10(low)); power <= Math.log10(high); power += stride) {
    ticks.push(...multiples.map((multiple) => Number(`${multiple}e${power}`)));
  }
  return ticks.filter((tick) => tick >= low && tick <= high);
}

function tickText(value) {
  const size = Math.abs(value);
  if (size >= 1e12 || (size < 1e-4 && size > 0)) return Number(value.toPrecision(4)).toExponential();
  const [divisor, suffix] = size >= 1e9 ? [1e9, "G"] : size >= 1e6 ? [1e6, "M"] : size >= 1e4 ? [1e3, "k"] : [1, ""];
  return `${Number((value / divisor).toPrecision(6))}${suffix}`;
}

// Takes values to 0..1. Positive figures that span a wide range get a logarithmic scale.
function scale(low, high, { margin = 0.05, mayLog = true } = {}) {
  const log = mayLog && low > 0 && high / low > 8;
  const [into, back] = log ? [Math.log, Math.exp] : [(value) => value, (value) => value];
  const room = high > low ? (into(high) - into(low)) * margin : Math.abs(low) * 0.05 || 1;
  const [from, to] = [into(low) - room, into(high) + room];
  const place = (value) => (into(value) - from) / (to - from);
  const value = (fraction) => back(from + fraction * (to - from));
  const ticks = (wanted) => (log ? logTicks : evenTicks)(value(0), value(1), wanted).map((tick) => [place(tick), tickText(tick)]);
  return { place, value, ticks, log };
}

const scaleOf = (sorted, options) => scale(sorted[0], sorted[sorted.length - 1], options);

function clockScale(from, to) {
  const end = Math.max(to, from + 1e-5);
  const ticks = (wanted) => {
    const rough = (end - from) / wanted;
    const steps = rough > 10 ? [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600, 43200] : null;
    const [size, unit] = rough > 1800 ? [3600, "h"] : rough > 30 ? [60, "min"] : end < 0.5 ? [1e-3, "ms"] : [1, "s"];
    return evenTicks(from, end, wanted, steps).map((tick) => [(tick - from) / (end - from), `${Number((tick / size).toPrecision(9))} ${unit}`]);
  };
  return { place: (value) => (value - from) / (end - from), value: (fraction) => from + fraction * (end - from), ticks };
}

// A clock's scale for figures in ms.
function millisecondScale(most) {
  const clock = clockScale(0, most / 1000);
  return { ...clock, place: (value) => clock.place(value / 1000), value: (fraction) => clock.value(fraction) * 1000 };
}

function bandScale(labels, width) {
  const longest = Math.min(10, labels.reduce((most, label) => Math.max(most, label.length), 1));
  const stride = Math.ceil((labels.length * (longest * 6.5 + 6)) / width);
  const place = (index) => (index + 0.5) / labels.length;
  const ticks = () => labels.map((label, index) => [place(index), clip(label, 10)]).filter((_, index) => index % stride === 0);
  return { place, ticks };
}

// A chart's axes. `x` and `y` of the result take values to the drawing's coordinates.
function frame(across, up, { width = 540, height = 250, left = 50, xTitle, yTitle, label }) {
  const box = { left, right: width - 16, top: yTitle ? 26 : 10, bottom: height - (xTitle ? 42 : 24) };
  const [atX, atY] = [(f) => box.left + f * (box.right - box.left), (f) => box.bottom - f * (box.bottom - box.top)];
  const titled = (title, { log }) => clip(title, 70) + (log ? ", log scale" : "");
  const root = svg("svg", { viewBox: `0 0 ${width} ${height}`, class: "chart", role: "img", "aria-label": label },
    up?.ticks(Math.max(5, Math.floor(height / 45))).map(([place, text]) => [
      svg("line", { class: "grid", x1: box.left, x2: box.right, y1: atY(place), y2: atY(place) }),
      svg("text", { x: box.left - 7, y: atY(place) + 4, "text-anchor": "end" }, text),
    ]),
    across.ticks(Math.floor((width - left) / 75)).map(([place, text]) => [
      svg("line", { class: up ? "axis" : "grid", x1: atX(place), x2: atX(place), y1: up ? box.bottom : box.top, y2: box.bottom + 4 }),
      svg("text", { x: atX(place), y: box.bottom + 17, "text-anchor": "middle" }, text),
    ]),
    svg("line", { class: "axis", x1: box.left, x2: box.right, y1: box.bottom, y2: box.bottom }),
    xTitle && svg("text", { x: atX(0.5), y: height - 5, "text-anchor": "middle" }, titled(xTitle, across)),
    yTitle && svg("text", { x: 0, y: 11 }, titled(yTitle, up)));
  const add = (...marks) => fill(root, {}, marks);
  return { root, box, add, atX, atY, x: (value) => atX(across.place(value)), y: (value) => atY(up.place(value)) };
}

// Draws any number of points as one path, merging points that overlap. Hovering shows a tooltip.
function dots(plot, items, xOf, yOf, describe) {
  const cells = new Map();
  const cell = items.length > 3000 ? 3 : 1;
  for (const item of items) {
    const [x, y] = [plot.x(xOf(item)), plot.y(yOf(item))];
    const key = Math.round(x / cell) * 4096 + Math.round(y / cell);
    if (!cells.has(key)) cells.set(key, { x, y, item });
  }
  const points = [...cells.values()];
  const nearest = (event) => {
    const at = new DOMPoint(event.clientX, event.clientY).matrixTransform(plot.root.getScreenCTM().inverse());
    const distance = (point) => Math.hypot(point.x - at.x, point.y - at.y);
    const found = points.reduce((best, point) => (distance(point) < distance(best) ? point : best), points[0]);
    return found && distance(found) < 12 ? describe(found.item) : null;
  };
  fill(plot.root, tip(nearest), []);
  const d = points.map(({ x, y }) => `M${x.toFixed(1)} ${y.toFixed(1)}h0`).join("");
  return svg("path", { class: "dots", d, "stroke-width": points.length > 1500 ? 2.6 : points.length > 200 ? 4 : 6 });
}

function marker(plot, x, text, kind) {
  const onLeft = x > (plot.box.left + plot.box.right) / 2;
  return svg("g", { class: `marker ${kind}` },
    svg("line", { x1: x, x2: x, y1: plot.box.top, y2: plot.box.bottom }),
    svg("text", { x: x + (onLeft ? -5 : 5), y: plot.box.top + (kind === "winner" ? 9 : 23), "text-anchor": onLeft ? "end" : "start" }, text));
}

const VIRIDIS = [[68, 1, 84], [70, 50, 127], [54, 92, 141], [39, 127, 142], [31, 161, 135], [74, 194, 109], [159, 218, 58], [253, 231, 37]];

function heatColour(fraction) {
  const place = Math.min(1, Math.max(0, fraction)) * (VIRIDIS.length - 1);
  const [from, to] = [VIRIDIS[Math.floor(place)], VIRIDIS[Math.ceil(place)]];
  return `rgb(${from.map((part, index) => Math.round(part + (to[index] - part) * (place % 1))).join(" ")})`;
}
