// Draws `data.tracks` on the page's canvas. Times are in microseconds.
const [AXIS, HEADER, ROW, THIN_ROW] = [22, 20, 18, 5];
const FIRST_VIEW_SLICES = 100;
const canvas = byId("timeline");
const pen = canvas.getContext("2d");
const elements = [...new Set(data.activities.map(([element]) => element))];

let height = AXIS;
for (const track of data.tracks) {
  const rows = track.slices.reduce((most, [, row]) => Math.max(most, row + 1), 0);
  Object.assign(track, { top: height, rowHeight: rows > 6 ? Math.min(THIN_ROW, 70 / rows) : ROW });
  track.height = HEADER + rows * track.rowHeight + 4;
  height += track.height;
}

// The page opens on a few frames from the middle of the steady part of the run.
const starts = data.tracks.flatMap((track) => track.slices.map(([, , start]) => start)).sort((a, b) => a - b);
const middle = (starts.findIndex((start) => start >= data.steady) + starts.length) >> 1;
const view = { from: 0, span: 1 };

const toX = (time) => ((time - view.from) / view.span) * canvas.clientWidth;
const rowTop = (track, row) => track.top + HEADER + row * track.rowHeight;
const label = (activity) => data.activities[activity].join(" ").trim();

function timeText(time, digits) {
  const [unit, scale] = time >= 1e6 ? ["s", 1e6] : time >= 1e3 ? ["ms", 1e3] : ["us", 1];
  return `${(time / scale).toFixed(digits(scale))} ${unit}`;
}

function colour(activity) {
  const [element, stage] = data.activities[activity];
  return `hsl(${(210 + elements.indexOf(element) * 137.5) % 360} 55% ${stage ? 68 : 82}%)`;
}

function drawAxis(theme) {
  const rough = (view.span * 130) / canvas.clientWidth;
  const decade = 10 ** Math.floor(Math.log10(rough));
  const step = decade * [1, 2, 5, 10].find((factor) => decade * factor >= rough);
  for (let tick = Math.ceil(view.from / step); tick * step < view.from + view.span; tick++) {
    const x = Math.round(toX(tick * step));
    pen.fillStyle = theme("--line");
    pen.fillRect(x, 0, 1, height);
    pen.fillStyle = theme("--dim");
    pen.fillText(timeText(tick * step, (scale) => Math.max(0, Math.ceil(Math.log10(scale / step)))), x + 4, 11);
  }
}

function drawTrack(track, theme) {
  pen.fillStyle = theme("--band");
  pen.fillRect(0, track.top, canvas.clientWidth, HEADER - 2);
  pen.fillStyle = theme("--ink");
  pen.fillText(track.name, 6, track.top + HEADER / 2);
  for (const [activity, row, start, duration, frame] of track.slices) {
    const [left, right] = [Math.max(0, toX(start)), Math.min(canvas.clientWidth, toX(start + duration))];
    if (right < left) continue;
    pen.fillStyle = colour(activity);
    pen.fillRect(left, rowTop(track, row), Math.max(1, right - left - 1), Math.max(1, track.rowHeight - 1));
    if (right - left < 30 || track.rowHeight < ROW) continue;
    const [element, stage] = data.activities[activity];
    const number = frame === null ? "" : ` #${frame}`;
    const texts = [label(activity) + number, (stage || element) + number, stage || element, number];
    pen.fillStyle = "#14181e";
    pen.fillText(texts.find((text) => pen.measureText(text).width < right - left - 8) ?? "", left + 4, rowTop(track, row) + ROW / 2);
  }
}

function drawArrows(theme) {
  const visible = (time) => time >= view.from && time <= view.from + view.span;
  const arrows = data.arrows.filter(([from, tail, to, head]) => from !== to && visible(tail) && visible(head));
  if (arrows.length > 100) return;
  pen.strokeStyle = pen.fillStyle = theme("--dim");
  for (const [from, tail, to, head] of arrows) {
    const [x, y] = [toX(head), rowTop(data.tracks[to], 0.5)];
    const [x0, y0] = [toX(tail), rowTop(data.tracks[from], 0.5)];
    pen.stroke(new Path2D(`M${x0} ${y0} C${x0 + 20} ${y0} ${x - 25} ${y} ${x} ${y}`));
    pen.fill(new Path2D(`M${x} ${y} l-6 -3 v6 z`));
  }
}

function draw() {
  const style = getComputedStyle(canvas);
  const theme = (name) => style.getPropertyValue(name);
  canvas.style.height = `${height}px`;
  canvas.width = canvas.clientWidth * devicePixelRatio;
  canvas.height = height * devicePixelRatio;
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.font = "12px system-ui, sans-serif";
  pen.textBaseline = "middle";
  drawAxis(theme);
  for (const track of data.tracks) drawTrack(track, theme);
  drawArrows(theme);
}

function show(from, span) {
  view.span = Math.max(1, Math.min(span, data.end - data.start));
  view.from = Math.max(data.start, Math.min(from, data.end - view.span));
  draw();
}

function zoom(factor, fixed = 0.5) {
  const span = Math.max(1, view.span * factor);
  show(view.from + (view.span - span) * fixed, span);
}

const pan = (share) => show(view.from + view.span * share, view.span);

function describe({ offsetX, offsetY, clientX, clientY }) {
  const track = data.tracks.find(({ top, height }) => offsetY >= top && offsetY < top + height);
  const slice = track?.slices.find(([, row, start, duration]) =>
    offsetY >= rowTop(track, row) && offsetY < rowTop(track, row + 1) &&
    offsetX >= toX(start) - 1 && offsetX <= toX(start + duration) + 1);
  const tip = byId("tip");
  tip.hidden = !slice;
  if (!slice) return;
  const [activity, , , duration, frame] = slice;
  tip.textContent = `${label(activity)}\n${timeText(duration, () => 2)}${frame === null ? "" : `, frame ${frame}`}`;
  tip.style.left = `${Math.max(0, Math.min(clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${clientY + 14}px`;
}

const keys = { "+": () => zoom(0.5), "=": () => zoom(0.5), "-": () => zoom(2), ArrowLeft: () => pan(-0.2), ArrowRight: () => pan(0.2) };
byId("in").onclick = keys["+"];
byId("out").onclick = keys["-"];
byId("all").onclick = () => show(data.start, Infinity);
canvas.onkeydown = (event) => keys[event.key]?.();
canvas.onpointerdown = (event) => canvas.setPointerCapture(event.pointerId);
canvas.onpointermove = (event) => (event.buttons ? pan(-event.movementX / canvas.clientWidth) : describe(event));
canvas.onpointerleave = () => (byId("tip").hidden = true);
canvas.addEventListener("wheel", (event) => {
  if (!event.ctrlKey) return;
  event.preventDefault();
  zoom(event.deltaY > 0 ? 1.3 : 1 / 1.3, event.offsetX / canvas.clientWidth);
}, { passive: false });
addEventListener("resize", draw);
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", draw);
show(starts[middle], (starts[middle + FIRST_VIEW_SLICES] ?? Infinity) - starts[middle]);
