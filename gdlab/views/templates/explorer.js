"use strict";
// Every run was computed beforehand: the sliders only choose one, and how much of it to show.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const settings = [...document.querySelectorAll(".setting")];
const time = byId("time");
const PLAY_MS = 5000, LONGEST_FRAME_MS = 400;
const SHADES = [[0, "#ffffff"], [1, "#b4c0cc"]];
const CONFIG = { responsive: true, displayModeBar: false };
let run, timer = null, in3d = false;

const colour = () => (run.status === "diverged" ? "#d55e00" : "#0072b2");
const soFar = (values) => values.slice(0, time.valueAsNumber + 1);
const numbers = (values) => values.filter((value) => value !== null);
const span = (values) => [Math.min(...numbers(values)), Math.max(...numbers(values))];
// Plotly reads tags, entities and $...$ in a flat plot's labels, and only tags in a 3D one's.
const flatLabel = (text) => text.replace(/[&<>$]/g, (character) => `&#${character.charCodeAt(0)};`);
const solidLabel = (text) => text.replaceAll("<", "<\u200b");
const axis = (text, more) => ({
  title: { text: flatLabel(text), standoff: 8 }, automargin: true, zeroline: false, gridcolor: "#e6e6e6", exponentformat: "power",
  minexponent: 7, separatethousands: true, ...more,
});
const layout = (more) => ({
  margin: { l: 10, r: 10, t: 10, b: 10 }, showlegend: false, dragmode: "zoom",
  font: { family: "system-ui, sans-serif", color: "#222" }, ...more,
});

function padded([low, high], share) {
  const pad = share * (high - low) || 0.1 * Math.abs(high) || 1;
  return [low - pad, high + pad];
}

// The run up to the chosen step, and a dot where it is then.
function trail(type, columns) {
  const part = (cut) => Object.fromEntries(Object.entries(columns).map(([k, v]) => [k, cut(soFar(v))]));
  const small = type === "scatter3d" ? 0.55 : 1;
  const dot = { color: colour(), size: 12 * small, line: { color: "#fff", width: 1.5 } };
  return [
    {
      type, ...part((values) => values), mode: "lines+markers", text: soFar(run.steps),
      line: { color: colour(), width: 1.8 / small ** 1.5 }, marker: { size: 4.5 * small },
      hovertemplate: "step %{text}<extra></extra>",
    },
    { type, ...part((values) => values.slice(-1)), mode: "markers", marker: dot, hoverinfo: "skip" },
  ];
}

function curve() {
  const [x] = data.ticks;
  const loss = { x, y: data.heights, mode: "lines", line: { color: "#777" }, hoverinfo: "x+y" };
  const range = padded(span(data.heights), 0.06);
  // A browser cannot place a point that is too far outside the picture.
  const far = 1e6 * (range[1] - range[0]);
  const y = run.loss.map((value) => (Math.abs(value - range[0]) < far ? value : null));
  return [
    [loss, ...trail("scatter", { x: run.path[0], y })],
    { xaxis: axis(data.labels[0], { range: span(x) }), yaxis: axis("loss", { range }) },
  ];
}

function contours() {
  const [x, y] = data.ticks;
  const ground = {
    type: "contour", x, y, z: data.bands, customdata: data.heights, colorscale: SHADES,
    contours: { start: 1, end: 13, size: 1 }, line: { color: "#8a97a5", width: 0.6 },
    showscale: false, hovertemplate: "loss %{customdata:.6g}<extra></extra>",
  };
  return [
    [ground, ...trail("scatter", { x: run.path[0], y: run.path[1] })],
    { xaxis: axis(data.labels[0], { range: span(x) }), yaxis: axis(data.labels[1], { range: span(y) }) },
  ];
}

function surface() {
  const [x, y] = data.ticks;
  const ground = {
    type: "surface", x, y, z: data.lifted, colorscale: [[0, "#f4f6f8"], [1, "#7d8fa1"]],
    opacity: 0.65, showscale: false, hoverinfo: "skip",
    contours: { z: { show: true, start: 0.05, end: 1, size: 0.08, color: "#66727f" } },
  };
  const side = (text, more) => ({ title: { text: solidLabel(text) }, tickfont: { size: 10 }, ...more });
  const scene = {
    xaxis: side(data.labels[0], { range: span(x) }),
    yaxis: side(data.labels[1], { range: span(y) }),
    zaxis: side("loss", { range: [-0.02, 1.05], ...data.liftTicks }),
    aspectratio: { x: 1, y: 1, z: 0.6 },
    camera: { eye: { x: 0.6, y: -1.25, z: 1.15 }, center: { x: 0, y: 0, z: -0.2 } },
    dragmode: "turntable",
  };
  const path = { x: run.path[0], y: run.path[1], z: run.lifted };
  return [[ground, ...trail("scatter3d", path)], { scene }];
}

function losses() {
  const positive = numbers(run.loss).filter((loss) => loss > 0);
  const canLog = positive.length > 0 && !run.loss.some((loss) => loss < 0);
  const isLog = canLog && (data.logLoss || run.status === "diverged");
  const range = padded(span(isLog ? positive.map(Math.log10) : run.loss), 0.06);
  const last = Math.max(run.steps.at(-1), 1);
  const whole = { x: run.steps, y: run.loss, mode: "lines", line: { color: "#ccc" }, hoverinfo: "skip" };
  const [line, dot] = trail("scatter", { x: run.steps, y: run.loss });
  const decades = range[1] - range[0];
  const dtick = isLog && decades > 1.5 ? Math.ceil(decades / 8) : undefined;
  if (last > 60) line.mode = "lines";
  line.hovertemplate = "step %{x}: %{y:.6g}<extra></extra>";
  return [
    [whole, line, dot],
    {
      xaxis: axis("step", { range: padded([0, last], 0.03), dtick: last < 8 ? 1 : undefined }),
      yaxis: axis("loss", { type: isLog ? "log" : "linear", range, dtick }),
    },
  ];
}

function draw() {
  byId("step").value = run.steps[time.valueAsNumber].toLocaleString("en");
  const [traces, axes] = data.ticks.length === 1 ? curve() : in3d ? surface() : contours();
  // An unchanged uirevision keeps the reader's zoom and camera.
  Plotly.react("landscape", traces, layout({ ...axes, uirevision: String(in3d) }), CONFIG);
  const [lossTraces, lossAxes] = losses();
  Plotly.react("losses", lossTraces, layout(lossAxes), CONFIG);
}

function choose() {
  pause();
  let index = 0;
  settings.forEach((slider, i) => {
    index = index * data.sliders[i].length + slider.valueAsNumber;
    slider.nextElementSibling.value = slider.ariaValueText = data.sliders[i][slider.valueAsNumber];
  });
  run = data.runs[index];
  byId("status").textContent = byId("status").className = run.status;
  byId("ending").textContent = run.verdict;
  time.max = run.steps.length - 1;
  time.value = time.max;
  draw();
}

function pause() {
  clearTimeout(timer);
  timer = null;
  byId("play").textContent = "Play";
}

function play() {
  draw();
  if (time.value === time.max) return pause();
  byId("play").textContent = "Pause";
  const wait = Math.min(LONGEST_FRAME_MS, PLAY_MS / run.steps.length);
  timer = setTimeout(() => { time.stepUp(); play(); }, wait);
}

settings.forEach((slider) => slider.addEventListener("input", choose));
time.addEventListener("input", () => { pause(); draw(); });
byId("play").addEventListener("click", () => {
  if (timer !== null) return pause();
  if (time.value === time.max) time.value = 0;
  play();
});
byId("view")?.addEventListener("click", ({ target }) => {
  if (!document.createElement("canvas").getContext("webgl")) {
    Object.assign(target, { disabled: true, textContent: "3D needs WebGL" });
    return;
  }
  in3d = !in3d;
  target.textContent = in3d ? "Show contours" : "Show in 3D";
  draw();
});
choose();
