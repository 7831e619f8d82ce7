"use strict";
// Every run was computed beforehand: the sliders only choose one, and how much of it to show.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const settings = [...document.querySelectorAll(".setting")];
const time = byId("time");
const PLAY_MS = 5000, LONGEST_FRAME_MS = 400, FRAMES = 100;
const SHADES = [[0, "#ffffff"], [1, "#b4c0cc"]];
const CONFIG = { responsive: true, displayModeBar: false };
let runs, steps, timer = null, in3d = false;

const now = () => steps[time.valueAsNumber];
const lifted = (loss) => (loss === null ? null : Math.log1p(Math.max(loss - data.lift.low, 0) / data.lift.soft) / data.lift.top);
const numbers = (values) => values.filter((value) => value !== null);
const span = (values) => [Math.min(...numbers(values)), Math.max(...numbers(values))];
// Plotly reads tags, entities and $...$ in a flat plot's labels, and only tags in a 3D one's.
const flatLabel = (text) => text.replace(/[&<>$]/g, (character) => `&#${character.charCodeAt(0)};`);
const solidLabel = (text) => text.replaceAll("<", "<\u200b");
const axis = (text, more) => ({
  title: { text: flatLabel(text), standoff: 4 }, automargin: true, zeroline: false, gridcolor: "#e6e6e6", exponentformat: "power",
  minexponent: 7, separatethousands: true, ...more,
});
const layout = (more) => ({
  margin: { l: 4, r: 8, t: 6, b: 4 }, showlegend: false, dragmode: "zoom",
  font: { family: "system-ui, sans-serif", color: "#222" }, ...more,
});

function padded([low, high], share) {
  const pad = share * (high - low) || 0.1 * Math.abs(high) || 1;
  return [low - pad, high + pad];
}

// A run up to the chosen step: a line while no step is left out, dots after, and where it is now.
function trail(type, run, columns, hovertemplate = "step %{text}<extra></extra>") {
  const count = run.steps.findLastIndex((step) => step <= now()) + 1;
  const part = (from, to) => Object.fromEntries(
    Object.entries({ ...columns, text: run.steps }).map(([key, values]) => [key, values.slice(from, to)]),
  );
  const small = type === "scatter3d" ? 0.55 : 1, color = run.colour;
  const look = { type, hovertemplate, marker: { color, size: (run.steps.length > 150 ? 3 : 5) * small } };
  const head = { color, size: 12 * small, line: { color: "#fff", width: 1.5 } };
  return [
    { ...look, ...part(0, Math.min(count, run.joined)), mode: "lines+markers", line: { color, width: 1.6 / small ** 1.5, simplify: false } },
    { ...look, ...part(run.joined, count), mode: "markers" },
    { ...look, ...part(count - 1, count), mode: "markers", marker: head },
  ];
}

// Every run, then the start and the minimum. `place` gives the coordinates of each.
function overlay(type, place) {
  const solid = type === "scatter3d";
  const mark = (name, marker, textposition) => data[name] && {
    type, name, ...place(data[name]), mode: "markers+text", text: [data[name].name], textposition, marker,
    hoverinfo: "skip", cliponaxis: false,
  };
  const marks = [
    mark("start", { size: solid ? 5 : 9, color: "#fff", line: { color: "#222", width: 1.5 } }, "top center"),
    mark("minimum", { size: solid ? 4 : 11, color: "#222", symbol: solid ? "diamond" : "star" }, "bottom center"),
  ];
  return [...runs.flatMap((run) => trail(type, run, place(run))), ...marks.filter(Boolean)];
}

// A veil over each strip that a run may not enter.
function veils(ranges) {
  return data.outOfBounds.map(([index, ...ends]) => {
    const [[left, right], [bottom, top]] = ranges.with(index, ends);
    return {
      x: [left, right, right, left, left], y: [bottom, bottom, top, top, bottom], mode: "lines",
      fill: "toself", fillpattern: { shape: "/", fgcolor: "#aab4bf", bgcolor: "rgba(255, 255, 255, 0.6)" },
      line: { color: "#8a97a5", width: 1 }, name: "out of bounds", hoveron: "fills", hoverinfo: "name",
    };
  });
}

function curve() {
  const [x] = data.ticks, range = data.curveRange;
  // A browser cannot place a point that is too far outside the picture.
  const near = (value) => (Math.abs(value - range[0]) < 1e6 * (range[1] - range[0]) ? value : null);
  const loss = { x, y: data.heights.map(near), mode: "lines", line: { color: "#777" }, hoverinfo: "x+y" };
  return [
    [loss, ...veils([span(x), range]), ...overlay("scatter", (each) => ({ x: each.path[0], y: each.loss.map(near) }))],
    { xaxis: axis(data.labels[0], { range: span(x) }), yaxis: axis(data.lossName, { range: [...range] }) },
  ];
}

function contours() {
  const [x, y] = data.ticks;
  const ground = {
    type: "contour", x, y, z: data.bands, customdata: data.heights, colorscale: SHADES,
    contours: { start: 1, end: 13, size: 1 }, line: { color: "#8a97a5", width: 0.6 },
    showscale: false, hovertemplate: data.lossName + " %{customdata:.6g}<extra></extra>",
  };
  const scaleanchor = data.isTrue ? "x" : undefined, constrain = "domain";
  return [
    [ground, ...veils([span(x), span(y)]), ...overlay("scatter", ({ path }) => ({ x: path[0], y: path[1] }))],
    {
      xaxis: axis(data.labels[0], { range: span(x), constrain }),
      yaxis: axis(data.labels[1], { range: span(y), constrain, scaleanchor }),
    },
  ];
}

function surface() {
  const [x, y] = data.ticks, angle = (byId("turn").valueAsNumber * Math.PI) / 180;
  const ground = {
    type: "surface", x, y, z: data.heights.map((row) => row.map(lifted)),
    colorscale: [[0, "#f4f6f8"], [1, "#7d8fa1"]], opacity: 0.65, showscale: false, hoverinfo: "skip",
    contours: { z: { show: true, start: 0.05, end: 1, size: 0.08, color: "#66727f" } },
  };
  const side = (text, more) => ({ title: { text: solidLabel(text) }, nticks: 5, ...more });
  const far = byId("landscape").clientWidth < 400 ? 1.95 : 1.45;  // Labels do not shrink with the plot.
  const scene = {
    xaxis: side(data.labels[0], { range: span(x) }),
    yaxis: side(data.labels[1], { range: span(y) }),
    zaxis: side(data.lift.label, { range: [-0.02, 1.05], ...data.liftTicks }),
    aspectratio: { x: 1, y: 1, z: 0.6 },
    camera: { eye: { x: far * Math.cos(angle), y: far * Math.sin(angle), z: 0.8 * far }, center: { x: 0, y: 0, z: -0.2 } },
    dragmode: "turntable", uirevision: String(angle),
  };
  const place = ({ path, loss }) => ({ x: path[0], y: path[1], z: loss.map(lifted) });
  return [[ground, ...overlay("scatter3d", place)], { scene }];
}

// Plotly's own labels between two powers of ten are bare digits, so that 0.2 and 2 both read "2".
function logTicks([low, high]) {
  const stride = Math.ceil((high - low) / 6), digits = high - low < 2.5 ? [1, 2, 5] : [1];
  const tickvals = [], ticktext = [];
  for (let power = stride * Math.floor(low / stride); power <= high; power += stride) {
    for (const digit of digits) {
      const value = Number(`${digit}e${power}`), tens = `10<sup>${String(power).replace("-", "−")}</sup>`;
      const plain = value.toLocaleString("en", { maximumSignificantDigits: 1 });
      tickvals.push(value);
      ticktext.push(low > -5 && high < 7 ? plain : digit === 1 ? tens : `${digit}×${tens}`);
    }
  }
  return { type: "log", tickvals, ticktext };
}

// A run that diverged leaves the picture, and so does one that plunges far below the others.
// If all diverged, the axes grow as they play: the first steps would be lost in the last ones.
function losses() {
  const sound = runs.filter((run) => run.status !== "diverged");
  const last = Math.max(sound.length ? steps.at(-1) : Math.min(Math.max(now(), 10), steps.at(-1)), 1);
  const shown = (sound.length ? sound : runs).map((run) => numbers(run.loss.filter((_, i) => run.steps[i] <= last)));
  const values = shown.flat(), logs = (each) => span(each.filter((loss) => loss > 0).map(Math.log10));
  const decades = logs(values), lows = shown.map((each) => logs(each)[0]).filter(isFinite).sort((a, b) => a - b);
  if (lows.length > 2) decades[0] = Math.max(decades[0], lows[lows.length >> 1] + Math.log10(data.plunge));
  const isLog = decades[1] - decades[0] >= (data.logLoss || !sound.length ? 1 : 6) && values.every((loss) => loss >= 0);
  const range = padded(isLog ? decades : span(values), 0.06);
  const traces = runs.flatMap((run) => {
    const [line, ...dots] = trail("scatter", run, { x: run.steps, y: run.loss }, "step %{x}: %{y:.6g}<extra></extra>");
    return [{ ...line, mode: last > 60 ? "lines" : line.mode }, ...dots];
  });
  return [
    traces,
    {
      xaxis: axis("step", { range: padded([0, last], 0.03), dtick: last < 8 ? 1 : undefined }),
      yaxis: axis(data.lossName, { range, ...(isLog ? logTicks(range) : { type: "linear" }) }),
    },
  ];
}

function draw() {
  byId("step").value = now().toLocaleString("en");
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
  runs = data.runs.slice(index * data.together, (index + 1) * data.together);
  steps = [...new Set(runs.flatMap((run) => run.steps))].sort((a, b) => a - b);
  runs.forEach((run, i) => {
    const [name, status, ending] = byId("outcomes").children[i].children;
    name.style.borderColor = run.colour;
    Object.assign(status, { textContent: run.status, className: `status ${run.status}` });
    ending.textContent = run.verdict;
  });
  time.max = steps.length - 1;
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
  const wait = Math.min(LONGEST_FRAME_MS, PLAY_MS / Math.min(steps.length, FRAMES));
  // The first steps go one by one, and a long run then speeds up.
  const stride = steps.length > FRAMES ? 1 + Math.floor(time.valueAsNumber / 20) : 1;
  timer = setTimeout(() => { time.valueAsNumber += stride; play(); }, wait);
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
  target.textContent = in3d ? "2D" : "3D";
  byId("turning").hidden = !in3d;
  draw();
});
byId("turn")?.addEventListener("input", draw);
choose();
