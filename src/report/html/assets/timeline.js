
// One lane for each slot and compiler. Each column of pixels is split by what was done in its time.

const PARTS = ["compile", "overhead", "transfer", "verify", "measure"];

// The share of each column that each part fills.
function columnsOf(lane, from, to, width) {
  const sums = new Float32Array(width * PARTS.length);
  const perSecond = width / (to - from);
  const spread = (part, start, end, density) => {
    const [left, right] = [Math.max(0, (start - from) * perSecond), Math.min(width, (end - from) * perSecond)];
    for (let column = Math.floor(left); column < right; column += 1) {
      sums[column * PARTS.length + part] += (Math.min(right, column + 1) - Math.max(left, column)) * density;
    }
  };
  for (const [start, length, parts, tasks] of lane.blocks) {
    if (start > to || start + length < from || length <= 0) continue;
    let at = start;
    parts.forEach((seconds, part) => {
      if (seconds <= 0) return;
      if (tasks > 1) spread(part, start, start + length, seconds / length);
      else spread(part, at, Math.min(start + length, at + seconds), 1);
      at += seconds;
    });
  }
  return sums;
}

function layOutLanes() {
  const tall = timeline.lanes.length > 120 ? 4 : timeline.lanes.length > 40 ? 8 : timeline.lanes.length > 12 ? 14 : 22;
  let y = 0;
  const placed = timeline.lanes.map((lane, index) => {
    const opensHost = lane.host !== timeline.lanes[index - 1]?.host;
    y += opensHost ? 24 : 0;
    const height = lane.compiler || timeline.lanes.length > 120 ? tall : Math.max(tall, 18);
    const place = { lane, top: y, height, opensHost };
    y += height + (tall > 8 ? 2 : 1);
    return place;
  });
  return { placed, height: y + 26 };
}

function paintTimeline(canvas, { placed, height }, [from, to], left) {
  const width = Math.max(200, Math.floor(canvas.parentElement.clientWidth));
  const ratio = devicePixelRatio;
  [canvas.width, canvas.height] = [width * ratio, height * ratio];
  canvas.style.height = `${height}px`;
  const pen = canvas.getContext("2d");
  pen.scale(ratio, ratio);
  const style = getComputedStyle(canvas);
  const colour = (name) => style.getPropertyValue(`--${name}`);
  const colours = PARTS.map(colour);
  const columns = width - left;
  const write = (text, x, y, ink, weight = 400) => {
    [pen.fillStyle, pen.font] = [colour(ink), `${weight} 11px ${style.fontFamily}`];
    pen.fillText(text, x, y);
  };
  placed.forEach(({ lane, top, height: tall, opensHost }, index) => {
    if (opensHost) write(lane.host, 0, top - 7, "ink", 650);
    if (tall >= 12) write(clip(lane.name, 18), 0, top + tall / 2 + 4, "muted");
    else if (opensHost || lane.compiler !== placed[index - 1].lane.compiler) write(lane.compiler ? "compilers" : "slots", 0, top + 9, "muted");
    pen.fillStyle = colour("idle");
    pen.fillRect(left, top, columns, tall);
    const sums = columnsOf(lane, from, to, columns);
    const filled = new Float32Array(columns);
    for (let part = PARTS.length - 1; part >= 0; part -= 1) {
      pen.fillStyle = colours[part];
      for (let column = 0; column < columns; column += 1) {
        const share = Math.min(1 - filled[column], sums[column * PARTS.length + part]);
        if (share <= 0.001) continue;
        filled[column] += share;
        pen.fillRect(left + column, top + tall * (1 - filled[column]), 1, tall * share);
      }
    }
    // If there is room, a thin line separates each task from the next.
    const perSecond = columns / (to - from);
    if (lane.blocks.length * 5 > (timeline.seconds || 1) * perSecond) return;
    pen.fillStyle = colour("card");
    for (const [start, length, , tasks] of lane.blocks) {
      const end = Math.floor((start + length - from) * perSecond);
      if (tasks === 1 && length * perSecond > 4 && end > 0) pen.fillRect(left + end, top, 1, tall);
    }
  });
  for (const [at, text] of clockScale(from, to).ticks(Math.floor(columns / 100))) {
    pen.fillStyle = colour("muted");
    pen.fillRect(left + at * (columns - 1), height - 24, 1, 4);
    pen.textAlign = at > 0.97 ? "right" : "center";
    write(text, left + at * columns, height - 7, "muted");
  }
}

function describeBlock(lane, time, slack) {
  const block = lane.blocks.find(([start, length]) => time >= start - slack && time <= start + length + slack);
  if (!block) return [`${lane.host}, ${lane.name}`, "idle"];
  const [, , parts, tasks, row] = block;
  return [
    `${lane.host}, ${lane.name}`,
    tasks > 1 ? counted(tasks, "task") : row === null ? "not a result: a finalist, a build or another attempt" : `${labelOf(rows[row])}: ${rows[row].outcome}`,
    parts.map((seconds, part) => seconds > 0 && `${partName(PARTS[part])} ${duration(seconds)}`).filter(Boolean).join(", "),
  ];
}

const partName = (part) => (run.batch && part === "measure" ? "running" : part);

function timelineCard(onRepaint) {
  if (!timeline.lanes.some((lane) => lane.blocks.length)) return null;
  const left = 112;
  const layout = layOutLanes();
  const whole = [0, timeline.seconds || 1];
  let shown = whole;
  let dragFrom = null;
  const fractionAt = (event) => Math.min(1, Math.max(0, (event.offsetX - left) / (canvas.clientWidth - left)));
  const timeAt = (fraction) => shown[0] + fraction * (shown[1] - shown[0]);
  const paint = () => paintTimeline(canvas, layout, shown, left);
  const zoom = (range) => {
    shown = range;
    reset.hidden = range === whole;
    paint();
  };
  const brush = html("div", { class: "brush", hidden: "" });
  const reset = html("button", { id: "zoom-out", hidden: "", onclick: () => zoom(whole) }, "Show the whole run");
  const canvas = html("canvas", {
    role: "img", "aria-label": "What each slot and compiler did over time",
    ...tip((event) => {
      const place = layout.placed.find(({ top, height }) => event.offsetY >= top && event.offsetY <= top + height);
      return place && dragFrom === null && event.offsetX >= left && describeBlock(place.lane, timeAt(fractionAt(event)), (shown[1] - shown[0]) / 2000);
    }),
    onpointerdown: (event) => { dragFrom = fractionAt(event); },
    onpointerleave: () => { [dragFrom, brush.hidden] = [null, true]; },
    onpointermove: (event) => {
      if (dragFrom === null) return;
      const [first, last] = ascending([dragFrom, fractionAt(event)]).map((at) => left + at * (canvas.clientWidth - left));
      [brush.hidden, brush.style.left, brush.style.width] = [false, `${first}px`, `${last - first}px`];
    },
    onpointerup: (event) => {
      const [first, last] = ascending([dragFrom ?? fractionAt(event), fractionAt(event)]);
      [dragFrom, brush.hidden] = [null, true];
      if (last - first > 0.005 && timeAt(last) - timeAt(first) > 1e-4) zoom([timeAt(first), timeAt(last)]);
    },
    ondblclick: () => zoom(whole),
  });
  onRepaint(paint);
  const totals = PARTS.map(() => 0);
  for (const lane of timeline.lanes) for (const block of lane.blocks) block[2].forEach((seconds, part) => { totals[part] += seconds; });
  const entries = PARTS.map((part, index) => totals[index] > 0 && [part, `${partName(part)} ${duration(totals[index])}`]).filter(Boolean);
  const leftOut = timeline.hosts_left_out ? ` The trace has ${counted(timeline.hosts_left_out, "more node")}.` : "";
  return card("timeline", "Timeline", `Drag across it to zoom in. For Perfetto, export with --format trace.${leftOut}`,
    run.bottleneck && html("p", { class: "callout", id: "bottleneck" }, run.bottleneck),
    html("div", { class: "controls" }, legend([...entries, ["idle", "idle"]]), reset),
    html("div", { class: "lanes" }, canvas, brush));
}
