
// How the results came in, how they are spread, and how the objectives trade off.

const describeRow = (row) => [score(row.objective), labelOf(row)];

function progressCard(view) {
  const steps = view.search?.steps ?? [];
  if (!steps.length || !view.good.length) return null;
  const across = clockScale(0, Math.max(view.all.reduce((last, row) => Math.max(last, row.at), 0), steps.at(-1)[0]) * 1.01);
  const up = scaleOf(ascending([view.sorted[0], view.sorted.at(-1), steps[0][2], steps.at(-1)[2]].filter(Number.isFinite)));
  const plot = frame(across, up, { yTitle: titleOf(objective.name), label: "The best result so far over time" });
  const path = steps.map(([at, , value], index) => (index ? `H${plot.x(at)}V${plot.y(value)}` : `M${plot.x(at)} ${plot.y(value)}`));
  const [lastAt, , best] = steps.at(-1);
  plot.add(
    dots(plot, view.good, (row) => row.at, (row) => row.objective, describeRow),
    svg("path", { class: "line", d: `${path.join("")}H${plot.box.right}` }),
    svg("circle", { class: "point", cx: plot.x(lastAt), cy: plot.y(best), r: 4.5 }));
  const [nearAt, nearCount] = steps.find(([, , value]) => Math.abs(value - best) <= Math.abs(best) * 0.05);
  return card("progress", "Best so far", `Within 5% of the best after ${counted(nearCount, "result")} and ${duration(nearAt)}.`, plot.root);
}

function throughputCard(view) {
  const times = ascending(view.all.map((row) => row.at));
  if (!times.length) return null;
  const plot = frame(clockScale(0, times.at(-1) * 1.01), scale(0, run.tasks, { margin: 0 }), { yTitle: "finished", label: "Sub-jobs finished over time" });
  const stride = Math.ceil(times.length / 600);
  let d = `M${plot.x(0)} ${plot.y(0)}`;
  times.forEach((at, index) => {
    if (index % stride === 0 || index === times.length - 1) d += `H${plot.x(at)}V${plot.y(((index + 1) / times.length) * run.tasks)}`;
  });
  plot.add(svg("path", { class: "area", d: `${d}V${plot.y(0)}Z` }), svg("path", { class: "line", d }));
  return card("progress", "Finished over time", `Half had finished after ${duration(quantile(times, 0.5))}, and all after ${duration(times.at(-1))}.`, plot.root);
}

function distributionCard(view) {
  const { sorted, verdict } = view;
  if (!sorted.length) return null;
  const standard = verdict?.default?.figures[0];
  const ends = ascending([sorted[0], sorted.at(-1), view.best.objective, standard].filter(Number.isFinite));
  const across = run.batch ? millisecondScale(ends.at(-1) * 1.02) : scaleOf(ends, { margin: 0.02 });
  const heights = new Array(Math.min(60, Math.max(10, Math.round(2 * Math.sqrt(sorted.length))))).fill(0);
  for (const value of sorted) heights[Math.min(heights.length - 1, Math.floor(across.place(value) * heights.length))] += 1;
  const up = scale(0, Math.max(5, ...heights) * 1.15, { margin: 0 });
  const plot = frame(across, up, { xTitle: !run.batch && titleOf(objective.name), yTitle: `${noun}s`, label: "The distribution of the results" });
  const edge = (index) => index / heights.length;
  plot.add(
    heights.map((height, index) => height > 0 && svg("rect", {
      class: "bar", x: plot.atX(edge(index)) + 0.5, width: plot.atX(edge(1)) - plot.box.left - 1, rx: 1.5,
      y: Math.min(plot.y(height), plot.box.bottom - 1.5), height: Math.max(1.5, plot.box.bottom - plot.y(height)),
      ...tip(() => [counted(height, noun), `${score(across.value(edge(index)))} to ${score(across.value(edge(index + 1)))}`]),
    })),
    standard !== undefined && marker(plot, plot.x(standard), "default", "default"),
    !run.batch && marker(plot, plot.x(view.best.objective), "best", "winner"));
  const best = view.best.objective;
  const near = sorted.filter((value) => Math.abs(value - best) <= Math.abs(best) * 0.05).length;
  const median = `The median is ${score(quantile(sorted, 0.5))}`;
  return run.batch
    ? card("distribution", "How long they took", `${median}, among those that succeeded.`, plot.root)
    : card("distribution", "Distribution", `${median}. Within 5% of the best: ${count(near)} of ${count(sorted.length)}.`, plot.root);
}

// The points that no other beats on both axes, in order of the first. A sign of -1 maximises.
function frontOf(points, [across, up]) {
  // Before sorting, drop the points that the best point on either axis beats. Most points are.
  const [left, low] = [(point) => across * point.x, (point) => up * point.y];
  const [first, last] = [left, low].map((costOf) => points.reduce((best, point) => (costOf(point) < costOf(best) ? point : best), points[0]));
  const contenders = points.filter((point) => low(point) <= low(first) && left(point) <= left(last));
  let least = Infinity;
  return contenders.sort((a, b) => left(a) - left(b) || low(a) - low(b)).filter((point) => {
    const isBetter = low(point) < least;
    least = Math.min(least, low(point));
    return isBetter;
  });
}

function paretoCard(view) {
  if (run.objectives.length < 2 || !view.good.length) return null;
  const chosen = [0, 1];
  const [chart, list] = [html("div"), html("div")];
  const draw = () => {
    const axes = chosen.map((index) => run.objectives[index]);
    const isWhole = ({ x, y }) => x !== null && y !== null;
    const all = view.good.map((row) => ({ x: figureOf(row, axes[0].name), y: figureOf(row, axes[1].name), row })).filter(isWhole);
    const named = (view.verdict?.front ?? []).map(({ figures, values }) => ({ x: figures[chosen[0]], y: figures[chosen[1]], values })).filter(isWhole);
    const front = frontOf(named.length ? named : all, axes.map(({ maximize }) => (maximize ? -1 : 1)));
    if (!front.length) return refill(chart, html("p", { class: "note" }, "No result has both figures."));
    const points = front.concat(all);
    const [across, up] = ["x", "y"].map((axis) => scaleOf(ascending(points.map((point) => point[axis]))));
    const plot = frame(across, up, { height: 320, xTitle: titleOf(axes[0].name), yTitle: titleOf(axes[1].name), label: "The Pareto front" });
    const label = ({ row, values }) => (row ? labelOf(row) : assignments(values));
    const describe = (point) => [`${axes[0].name} ${number(point.x)}, ${axes[1].name} ${number(point.y)}`, label(point)];
    const places = front.map(({ x, y }) => [plot.x(x), plot.y(y)]);
    plot.add(
      dots(plot, points, ({ x }) => x, ({ y }) => y, describe),
      svg("path", { class: "line", d: places.map(([x, y], index) => (index ? `H${x}V${y}` : `M${x} ${y}`)).join("") }),
      places.map(([cx, cy]) => svg("circle", { class: "point", cx, cy, r: 4 })));
    refill(chart, plot.root);
    refill(list, simpleTable([...axes.map(({ name }) => titleOf(name)), "configuration"],
      front.slice(0, 200).map((point) => [number(point.x), number(point.y), html("code", {}, label(point))])));
  };
  draw();
  const names = run.objectives.map(({ name }) => name);
  return card("pareto", "Pareto front", "No other configuration beats these in both objectives.",
    names.length > 2 && html("div", { class: "controls" }, ["Across", "Up"].map((label, axis) =>
      menu(`pareto-${axis}`, label, names, axis, (index) => { chosen[axis] = index; draw(); }))),
    html("div", { class: "pair" }, chart, list));
}
