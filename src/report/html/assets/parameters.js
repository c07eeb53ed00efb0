
// Each parameter's effect and importance, and the heat map of any two.

// The parameters that took several values, the most important first.
function effectsOf(view) {
  // Use logarithms for positive values, so that a few very slow results do not dominate.
  const transform = view.sorted[0] > 0 ? Math.log : (value) => value - view.sorted[0];
  const effects = parameters.map((parameter) => {
    const bins = binsOf(parameter, view.all, 24);
    const groups = bins.labels.map(() => []);
    for (const row of view.sample) groups[bins.of(row)]?.push(row.objective);
    return { parameter, bins, groups: groups.map(ascending) };
  }).filter(({ bins }) => bins.labels.length > 1);
  // The results that lack a parameter are one more group.
  const groupings = effects.map(({ bins }) => ({
    groupOf: Uint8Array.from(view.sample, (row) => bins.of(row) ?? bins.labels.length), size: bins.labels.length + 1,
  }));
  importances(Float64Array.from(view.sample, (row) => transform(row.objective)), groupings)
    .forEach((share, index) => { effects[index].importance = share; });
  const tellsSomething = (effect) => !run.batch || effect.importance !== null;
  return effects.filter(tellsSomething).sort((a, b) => (b.importance ?? -1) - (a.importance ?? -1));
}

function effectChart({ parameter, bins, groups, importance }, up, winner) {
  const plot = frame(bandScale(bins.labels, 220), up, { width: 275, height: 175, left: 38, label: `The effect of ${parameter.name}` });
  const band = (plot.box.right - plot.box.left) / groups.length;
  const half = Math.min(13, band * 0.32);
  const chosen = winner && bins.of(winner);
  plot.add(groups.map((group, index) => {
    const x = plot.x(index);
    const name = `${parameter.name} = ${bins.labels[index]}`;
    const target = (lines) => svg("rect", { class: "target", x: x - band / 2, width: band, y: plot.box.top, height: plot.box.bottom - plot.box.top, ...tip(() => lines) });
    if (!group.length) return [svg("text", { class: "cross", x, y: plot.box.bottom - 6, "text-anchor": "middle" }, "×"), target([name, "none worked"])];
    const [low, middle, high] = [0.25, 0.5, 0.75].map((fraction) => plot.y(quantile(group, fraction)));
    return svg("g", { class: index === chosen ? "box winner" : "box" },
      svg("line", { class: "stem", x1: x, x2: x, y1: plot.y(bestOf(group)), y2: middle }),
      svg("rect", { x: x - half, width: 2 * half, y: high, height: Math.max(1, low - high), rx: 2 }),
      svg("line", { x1: x - half, x2: x + half, y1: middle, y2: middle }),
      svg("circle", { cx: x, cy: plot.y(bestOf(group)), r: Math.min(3, half) }),
      target([name, `best ${score(bestOf(group))}`, `median ${score(quantile(group, 0.5))}`, counted(group.length, "result")]));
  }));
  return html("figure", {},
    html("figcaption", {}, html("code", {}, parameter.name), importance !== null && [
      html("span", { class: "gauge" }, html("i", { style: `width: ${importance * 100}%` })),
      html("b", { class: "importance" }, importance > 0 && importance < 1e-4 ? "<0.01%" : percent(importance)),
    ]), plot.root);
}

function winnerRow(view) {
  if (run.batch) return null;
  const values = view.verdict && new Map(view.verdict.ranking[0].values);
  const isWinner = (row) => parameters.every((parameter) => valueOf(row, parameter) === values.get(parameter.name));
  return (values && view.good.find(isWinner)) || view.best;
}

function effectsCard(view, effects) {
  if (!effects.length || !view.sample.length) return null;
  const reach = effects.flatMap(({ groups }) => groups.filter((group) => group.length))
    .flatMap((group) => [bestOf(group), quantile(group, 0.25), quantile(group, 0.75)]);
  const up = scaleOf(ascending(reach), { margin: 0.07 });
  const winner = winnerRow(view);
  const isPartial = view.search?.valid > view.search?.count && !run.batch;
  const note = `For each value, the box holds the middle half of the results and the dot is the best: ${titleOf(objective.name)}, ${betterWord}. `
    + `The percentage is the share of the variation that the parameter explains${isPartial ? ", among the configurations tried" : ""}.`;
  return card("parameters", "Which parameters matter", note,
    html("div", { class: "multiples" }, effects.slice(0, 36).map((effect) => effectChart(effect, up, winner))),
    winner && legend([["good", "the winner's value"]]));
}

function heatMap(view, axes, statistic, onPick) {
  const [across, up] = axes.map((parameter) => binsOf(parameter, view.all, 40));
  const cells = new Map();
  for (const row of view.all) {
    const [x, y] = [across.of(row), up.of(row)];
    if (x === undefined || y === undefined) continue;
    if (!cells.has(x * 64 + y)) cells.set(x * 64 + y, { x, y, values: [], failed: 0 });
    const cell = cells.get(x * 64 + y);
    if (worked(row)) cell.values.push(row.objective);
    else cell.failed += 1;
  }
  for (const cell of cells.values()) cell.figure = cell.values.length ? statistic(ascending(cell.values)) : null;
  const figures = ascending([...cells.values()].map((cell) => cell.figure).filter((figure) => figure !== null));
  // Colour by rank, so that good cells differ in colour even if the worst is far off.
  const rankOf = new Map(Array.from(figures, (figure, index) => [figure, index / Math.max(1, figures.length - 1)]));
  const goodness = (figure) => (objective.maximize ? rankOf.get(figure) : 1 - rankOf.get(figure));
  const [wide, tall] = [Math.min(110, 940 / across.labels.length), Math.max(14, Math.min(40, 400 / up.labels.length))];
  const [left, top] = [90, 24];
  const [right, bottom] = [left + wide * across.labels.length, top + tall * up.labels.length];
  const winner = winnerRow(view);
  const place = (x, y) => ({ x: left + x * wide + 1, y: bottom - (y + 1) * tall + 1, width: wide - 2, height: tall - 2, rx: 3 });
  const drawCell = ({ x, y, figure, values, failed }) => {
    const box = place(x, y);
    const pairs = [[axes[0].name, across.labels[x]], [axes[1].name, up.labels[y]]];
    const lines = [assignments(pairs), figure !== null && score(figure), `${count(values.length)} worked, ${count(failed)} failed`];
    const ink = figure === null ? null : `fill: ${goodness(figure) > 0.6 ? "#10151c" : "#fff"}`;
    return svg("g", { class: figure === null ? "cell failed" : "cell", ...tip(() => lines), onclick: () => across.exact && up.exact && onPick(pairs) },
      svg("rect", { ...box, fill: figure === null ? null : heatColour(goodness(figure)) }),
      (figure === null || (wide > 44 && tall > 17)) && svg("text", { x: box.x + box.width / 2, y: box.y + box.height / 2 + 4, "text-anchor": "middle", style: ink },
        figure === null ? "×" : number(figure, 3)));
  };
  const shades = 40;
  return svg("svg", { viewBox: `0 0 ${right + 100} ${bottom + 44}`, style: `max-width: ${right + 100}px`, class: "chart heat", role: "img", "aria-label": "Heat map" },
    [...cells.values()].map(drawCell),
    winner && across.of(winner) !== undefined && svg("rect", { ...place(across.of(winner), up.of(winner)), class: "outline" }),
    bandScale(across.labels, right - left).ticks().map(([at, text]) => svg("text", { x: left + at * (right - left), y: bottom + 16, "text-anchor": "middle" }, text)),
    up.labels.map((text, y) => svg("text", { x: left - 8, y: bottom - (y + 0.5) * tall + 4, "text-anchor": "end" }, clip(text, 12))),
    svg("text", { class: "title", id: "heat-across-title", x: (left + right) / 2, y: bottom + 38, "text-anchor": "middle" }, axes[0].name),
    svg("text", { class: "title", id: "heat-up-title", x: 0, y: 12 }, axes[1].name),
    figures.length > 1 && [
      Array.from({ length: shades }, (_, index) => svg("rect", {
        x: right + 18, width: 10, y: top + (index * (bottom - top)) / shades, height: (bottom - top) / shades + 0.5, fill: heatColour(1 - index / (shades - 1)),
      })),
      [0, 0.5, 1].map((at) => svg("text", { x: right + 34, y: top + 9 + at * (bottom - top - 10) }, number(quantile(figures, objective.maximize ? 1 - at : at), 3))),
    ]);
}

function heatMapCard(view, effects, onPick) {
  if (effects.length < 2 || !view.good.length) return null;
  const statistics = [bestOf, (sorted) => quantile(sorted, 0.5)];
  // Start with two important parameters that have many values. The one with more values is on x.
  const width = (index) => effects[index].bins.labels.length;
  const appeal = (index) => Math.sqrt((effects[index].importance ?? 0) + 0.001) * (Math.min(width(index), 12) - 1.5);
  const pair = effects.map((_, index) => index).sort((a, b) => appeal(b) - appeal(a)).slice(0, 2);
  const chosen = [...pair.sort((a, b) => width(b) - width(a)), 0];
  const chart = html("div");
  const draw = () => refill(chart, heatMap(view, chosen.slice(0, 2).map((index) => effects[index].parameter), statistics[chosen[2]], onPick));
  const names = effects.map(({ parameter }) => parameter.name);
  const choose = (which) => (index) => {
    if (which < 2 && chosen[1 - which] === index) {
      chosen[1 - which] = chosen[which];
      menus[1 - which].querySelector("select").value = chosen[which];
    }
    chosen[which] = index;
    draw();
  };
  const menus = [
    menu("heat-across", "Across", names, chosen[0], choose(0)),
    menu("heat-up", "Up", names, chosen[1], choose(1)),
    menu("heat-statistic", "Show", ["the best", "the median"], 0, choose(2)),
  ];
  draw();
  return card("heat-map", "Two parameters together",
    `Cells show ${titleOf(objective.name)}, and brighter is better. ${run.batch ? "" : "The winner's is outlined. "}A cross means that all failed. Click a cell to list its results.`,
    html("div", { class: "controls" }, menus), chart);
}
