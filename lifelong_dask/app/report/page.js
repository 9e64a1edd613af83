// Draws the page's charts, and the task that the search box names. Users' text is only ever set as text.
"use strict";

const COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#8C6D31", "#7B3294"];
const GREY = "#444444";
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const exact = new Intl.NumberFormat("en", { maximumSignificantDigits: 4 });
const DAY = 86400;

function dateText(seconds, span, step) {
  const parts = span > 200 * DAY || !(step < 27 * DAY) ? { year: "numeric", month: "short" } : { month: "short", day: "numeric" };
  const hours = step < DAY ? { hour: "2-digit", minute: "2-digit", hour12: false } : {};
  return new Date(seconds * 1000).toLocaleString("en", { timeZone: "UTC", ...parts, ...hours });
}

// A canvas does not wrap text, so long labels are broken here.
function wrapped(text, width) {
  const lines = String(text).match(new RegExp(`\\S.{0,${width - 1}}(?=\\s|$)|\\S{1,${width}}`, "gu")) ?? [""];
  return lines.length > 2 ? [lines[0], lines[1] + "…"] : lines;
}

// A long name keeps its start, and the place where it parts from the name most like it.
function distinct(names, width) {
  const shared = (a, b) => [...a].findIndex((letter, place) => letter !== [...b][place]);
  const labels = names.map((name) => {
    const letters = [...name];
    if (wrapped(name, width).join(" ") === name) return wrapped(name, width);
    const parts = Math.max(0, ...names.filter((other) => other !== name).map((other) => shared(name, other)));
    const start = parts < width - 1 ? letters.length : Math.max(parts - 3, width - 1);
    const rest = letters.slice(Math.max(Math.min(start, letters.length - width + 1), width - 1));
    return [letters.slice(0, width - 1).join("") + "…", rest.slice(0, width - 1).join("") + (rest.length >= width ? "…" : "")];
  });
  const twice = (label) => labels.filter((other) => String(other) === String(label)).length > 1;
  return labels.map((label, place) => (twice(label) ? [label[0], `${label[1]} (${place + 1})`] : label));
}

function datasets(series, place) {
  const colour = series.grey ? GREY : COLOURS[place % COLOURS.length];
  const points = (values) => series.x.map((x, row) => ({ x, y: values[row] }));
  const common = { label: series.label, borderColor: colour, backgroundColor: colour, borderWidth: 2 };
  const radius = series.kind === "points" ? (series.x.length > 500 ? 1.5 : 3) : series.x.length < 14 ? 2.5 : 0;
  const line = { type: "line", pointRadius: radius, showLine: series.kind !== "points", pointHitRadius: 8 };
  const main = { ...common, ...line, borderDash: series.kind === "dashes" ? [6, 4] : [], data: points(series.y) };
  if (series.kind === "dashes") main.pointRadius = 0;
  if (!series.lower) return [main];
  const lone = series.lower.filter((value) => value !== null).length === 1;
  const edge = { type: "line", borderWidth: 0, pointRadius: lone ? 3 : 0, backgroundColor: colour + "33", limit: true };
  return [
    main,
    { ...edge, label: "lower limit", data: points(series.lower) },
    { ...edge, label: "upper limit", data: points(series.upper), fill: "-1" },
  ];
}

function number(value) {
  const size = Math.abs(value);
  return size < 1e4 ? String(+value.toPrecision(6)) : size < 1e15 ? short.format(value) : value.toExponential(0);
}

function valueAxis(chart) {
  const title = { display: true, text: wrapped(chart.y_title, 30) };
  const ticks = { callback: number, maxTicksLimit: 7, maxRotation: 0 };
  // Round ticks would reach below what is possible, such as a fall of 100%.
  const lowest = Math.min(...chart.series.flatMap((series) => series.lower ?? series.y));
  const least = chart.least !== null && lowest < chart.least / 2 ? { min: chart.least } : {};
  return { type: "linear", title, ticks, ...least };
}

function baseAxis(chart) {
  const xs = [...new Set(chart.series.flatMap((series) => series.x))].sort((a, b) => a - b);
  const ticks = { callback: number, maxTicksLimit: 6, maxRotation: 0, autoSkipPadding: 12 };
  const title = { display: true, text: wrapped(chart.x_title, 40) };
  const axis = { type: chart.scale === "log" ? "logarithmic" : "linear", bounds: chart.scale === "linear" ? "ticks" : "data", title, ticks };
  if (xs.every(Number.isInteger)) ticks.precision = 0;
  if (chart.scale === "date") ticks.callback = (value) => dateText(value, xs.at(-1) - xs[0], xs[1] - xs[0]);
  // Round numbers of seconds are no round dates, so the ticks stand at some of the rows' own.
  const some = xs.filter((_, place) => place % Math.ceil(xs.length / 6) === 0).map((value) => ({ value }));
  if (chart.scale !== "linear") axis.afterBuildTicks = (scale) => (scale.ticks = some);
  return axis;
}

// Categories run down the page, where their names have room.
function categories(chart) {
  const [series] = chart.series;
  const points = { type: "line", label: series.label, data: series.y, showLine: false, backgroundColor: COLOURS[0] };
  const limits = { type: "bar", label: "limits", limit: true, backgroundColor: COLOURS[0] + "55", barThickness: 7 };
  const bars = series.lower ? [{ ...limits, data: series.lower.map((low, row) => [low, series.upper[row]]) }] : [];
  const [labels, values] = [distinct(series.x, 16), valueAxis(chart)];
  const names = { callback: (row) => labels[row], autoSkip: false, font: { size: 11, lineHeight: 1 } };
  return {
    data: { labels: series.x, datasets: [{ ...points, pointRadius: 4 }, ...bars] },
    indexAxis: "y",
    scales: {
      x: { ...values, beginAtZero: false, bounds: "data", grace: "4%", ticks: { ...values.ticks, includeBounds: false } },
      y: { type: "category", offset: true, title: { display: true, text: wrapped(chart.x_title, 18) }, ticks: names },
    },
  };
}

function draw(canvas, chart) {
  Chart.getChart(canvas)?.destroy();
  const listed = chart.scale === "category";
  canvas.parentElement.style.height = `${listed ? 110 + 25 * Math.max(chart.series[0].x.length, 2) : 310}px`;
  canvas.setAttribute("aria-label", `${chart.y_title} by ${chart.x_title}`);
  let place = 0;
  const { data, ...layout } = listed
    ? categories(chart)
    : {
        data: { datasets: chart.series.flatMap((series) => datasets(series, series.grey ? 0 : place++)) },
        scales: { x: baseAxis(chart), y: valueAxis(chart) },
      };
  const tooltip = { label: (item) => `${item.dataset.label}: ${item.formattedValue}` };
  if (chart.scale === "date") {
    tooltip.title = ([item]) => new Date(item.parsed.x * 1000).toISOString().slice(0, 16).replace("T00:00", "");
  }
  const labels = { boxWidth: 12, boxHeight: 2, filter: (item, all) => !all.datasets[item.datasetIndex].limit };
  const plugins = { legend: { display: chart.series.length > 1, labels }, tooltip: { callbacks: tooltip } };
  new Chart(canvas, { type: "line", data, options: { ...layout, animation: false, maintainAspectRatio: false, plugins } });
}

async function unpacked(text) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function taskColumns(tasks, place) {
  const columns = Object.entries(tasks.rows).map(([name, all]) => [name, all.slice(tasks.starts[place], tasks.starts[place + 1])]);
  return Object.fromEntries(columns.filter(([, values]) => values.some((value) => value !== null)));
}

function taskChart(tasks, { x, y, lower, upper, ...columns }) {
  const series = Object.keys(columns).map((name) => ({ label: tasks.predicted[name], kind: "line", x, y: columns[name], lower, upper }));
  if (y) series.push({ label: "actual", kind: "points", grey: true, x, y });
  return { ...tasks.axes, series };
}

// The rows that have a prediction.
function taskTable(tasks, columns) {
  const rows = [...(columns.prediction ?? []).keys()].filter((row) => columns.prediction[row] !== null);
  const titles = Object.entries({ y: "actual", ...tasks.predicted, lower: "lower", upper: "upper" }).filter(([name]) =>
    rows.some((row) => (columns[name]?.[row] ?? null) !== null),
  );
  const line = (tag, cells) => {
    const element = document.createElement("tr");
    element.append(...cells.map((textContent) => Object.assign(document.createElement(tag), { textContent })));
    return element;
  };
  const cells = (row) => titles.map(([name]) => (columns[name][row] === null ? "" : exact.format(columns[name][row])));
  const periods = new Map(Object.entries(tasks.axes.periods ?? {}).map(([time, name]) => [+time, name]));
  const body = rows.map((row) => line("td", [periods.get(columns.x[row]) ?? columns.x[row], ...cells(row)]));
  return rows.length ? [line("th", [periods.size ? tasks.axes.x_title : "row", ...titles.map(([, title]) => title)]), ...body] : [];
}

// Without case and accents. Some letters are no accented ones to Unicode, but are to whoever types them.
function plain(text) {
  const letters = { ß: "ss", ø: "o", ł: "l", đ: "d", ı: "i", æ: "ae", œ: "oe" };
  return text.normalize("NFKD").toLowerCase().replace(/\p{M}/gu, "").replace(/[ßøłđıæœ]/g, (letter) => letters[letter]);
}

async function explore(section) {
  const tasks = await unpacked(section.dataset.tasks);
  const [input, matches, heading, facts, canvas, table] = ["input", ".matches", "h3", ".facts", "canvas", "table"].map((name) =>
    section.querySelector(name),
  );
  const folded = tasks.names.map(plain);

  function show(place) {
    heading.textContent = tasks.names[place];
    facts.textContent = tasks.facts[place];
    const columns = taskColumns(tasks, place);
    const chart = taskChart(tasks, columns);
    table.replaceChildren(...taskTable(tasks, columns));
    canvas.parentElement.hidden = !chart.series.length;
    if (chart.series.length) draw(canvas, chart);
  }

  function search() {
    const text = plain(input.value.trim());
    const found = [...folded.keys()].filter((place) => text.split(/[\s,/]+/).every((word) => folded[place].includes(word)));
    found.sort((a, b) => (folded[b] === text) - (folded[a] === text));
    const buttons = found.slice(0, 6).map((place) =>
      Object.assign(document.createElement("button"), { textContent: tasks.names[place], onclick: () => show(place) }),
    );
    const rest = found.length > 6 ? `and ${exact.format(found.length - 6)} more` : found.length ? "" : "No such name.";
    matches.replaceChildren(...buttons, rest);
    if (found.length) show(found[0]);
  }

  input.addEventListener("input", search);
  search();
}

Chart.defaults.font.family = getComputedStyle(document.body).fontFamily;
Chart.defaults.color = GREY;
for (const canvas of document.querySelectorAll("canvas[data-chart]")) draw(canvas, JSON.parse(canvas.dataset.chart));
for (const section of document.querySelectorAll("[data-tasks]")) explore(section);
