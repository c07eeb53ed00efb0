// Builds elements and formats figures. Users' text only ever becomes a text node.

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== null && value !== undefined && value !== false) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child !== null && child !== undefined && child !== false) element.append(child);
  }
  return element;
}

const html = (tag, attributes = {}, ...children) => fill(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

function refill(element, ...children) {
  element.replaceChildren();
  return fill(element, {}, children);
}

const card = (id, title, note, ...content) =>
  html("section", { class: "card", id }, html("h2", {}, title), note && html("p", { class: "note" }, note), content);

// A labelled menu whose options are numbered from 0.
function menu(id, label, options, chosen, onChange) {
  const select = html("select", { id, onchange: () => onChange(Number(select.value)) },
    options.map((text, index) => html("option", { value: index }, text)));
  select.value = chosen;
  return html("label", { class: "menu" }, label, select);
}

const legend = (entries) => html("div", { class: "legend" },
  entries.map(([colour, text]) => html("span", {}, html("i", { style: `background: var(--${colour})` }), text)));

const tooltip = html("div", { id: "tooltip", role: "tooltip", hidden: "" });

function showTip(event, lines) {
  tooltip.hidden = !lines;
  if (!lines) return;
  refill(tooltip, lines.filter(Boolean).map((line) => html("div", {}, line)));
  const { width, height } = tooltip.getBoundingClientRect();
  tooltip.style.left = `${Math.max(4, Math.min(event.clientX + 14, innerWidth - width - 20))}px`;
  tooltip.style.top = `${event.clientY + height + 24 > innerHeight ? event.clientY - height - 10 : event.clientY + 16}px`;
}

const tip = (lines) => ({
  onmousemove: (event) => showTip(event, lines(event)),
  onmouseleave: (event) => showTip(event, null),
});

const count = (value) => value.toLocaleString("en-US");
const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? "" : "s"}`;
const clip = (text, most) => (text.length > most ? `${text.slice(0, most - 1)}…` : text);

function number(value, digits = 4) {
  if (value === null || value === undefined) return "";
  const size = Math.abs(value);
  if (size < 1e12 && (Number.isInteger(value) || size >= 10 ** (digits - 1))) return count(Math.round(value));
  return size < 1e-4 || size >= 1e12 ? value.toExponential(digits - 1) : value.toPrecision(digits);
}

function percent(fraction) {
  const size = Math.abs(fraction) * 100;
  return `${(fraction * 100).toFixed(size === 0 || size >= 9.95 ? 0 : size >= 0.095 ? 1 : 2)}%`;
}

function duration(seconds) {
  const whole = Math.round(seconds);
  if (seconds <= 0) return "0 s";
  if (seconds < 0.00095) return `${(seconds * 1e6).toFixed(0)} µs`;
  if (seconds < 0.9995) return `${(seconds * 1e3).toFixed(seconds < 0.00995 ? 1 : 0)} ms`;
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 9.95 ? 1 : 0)} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor(whole / 60) % 60} min`;
}
