// Shows the labels and the runs that the page holds. Nothing is simulated here.

const CROSS = "M0-2l3-3 2 2-3 3 3 3-2 2-3-3-3 3-2-2 3-3-3-3 2-2z";

/** Undoes `_packed` of explorer.py. */
async function unpack(text, Type) {
  const deflated = new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]);
  const stream = deflated.stream().pipeThrough(new DecompressionStream("deflate"));
  const planes = new Uint8Array(await new Response(stream).arrayBuffer());
  const count = planes.length / 4;
  return new Type(planes.map((_, i) => planes[(i % 4) * count + (i >> 2)]).buffer);
}

/** For each node that has a run: one series a variable, and how it ends. */
async function unpackRuns(packed, variables) {
  const [index, samples] = await Promise.all([unpack(packed.index, Int32Array), unpack(packed.samples, Float32Array)]);
  const runs = new Map();
  for (let i = 0, offset = 0; i < index.length; i += 3) {
    const [node, length, ending] = index.subarray(i, i + 3);
    const series = Array.from({ length: variables }, () => samples.subarray(offset, (offset += length)));
    runs.set(node, { series, last: length - 1, step: packed.step, ending: packed.endings[ending], fails: ending > 0 });
  }
  return runs;
}

const short = (value, digits = 6) => String(Number(value.toPrecision(digits)));
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const scale = (from, to, start, end) => (value) => start + ((value - from) / (to - from)) * (end - start);

function draw(parent, tag, attributes = {}, text = "") {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

function say(element, heading, text) {
  element.replaceChildren(Object.assign(document.createElement("strong"), { textContent: heading }), `\n${text}`);
}

/** A path through the points, lifted where one is not finite or where `jumps` says so. */
function outline(points, jumps = () => false) {
  const finite = (point) => point?.every(Number.isFinite);
  const move = (point, k) => (finite(points[k - 1]) && !jumps(k) ? "L" : "M") + point.map((v) => clamp(v, -1e6, 1e6));
  return points.map((point, k) => (finite(point) ? move(point, k) : "")).join("");
}

const wraps = (variable, values, k) => variable.periodic && Math.abs(values[k] - values[k - 1]) > variable.span / 2;

function ticks(low, high, count, least = 0) {
  const rough = Math.max((high - low) / count, least);
  const unit = [1, 2, 5, 10].map((k) => k * 10 ** Math.floor(Math.log10(rough))).find((size) => size >= rough);
  const first = Math.ceil(low / unit);
  return Array.from({ length: Math.floor(high / unit + 1e-9) - first + 1 }, (_, k) => (first + k) * unit);
}

/** One variable against time. Only the last chart, which is given a `clock`, names the times. */
function chart(variable, values, run, { held, marked, clock, height }) {
  const figure = document.createElement("figure");
  const caption = figure.appendChild(document.createElement("figcaption"));
  const finite = Array.from(values).filter(Number.isFinite);
  let [low, high] = finite.length ? [Math.min(...finite), Math.max(...finite)] : [0, 0];
  const size = variable.span || Math.abs(high) || 1;
  const flat = high - low <= Math.max(1e-9 * size, 1e-6 * Math.abs(high)); // only round-off moves it
  const pad = 0.08 * (flat ? Math.max(size, 1e-3 * Math.abs(high)) : high - low);
  [low, high] = [low - pad, high + pad];
  const end = Math.max(run.last, 1) * run.step;
  const [x, y] = [scale(0, end, 58, 425), scale(low, high, height - 5, 5)];
  const svg = draw(figure, "svg", { viewBox: `0 0 440 ${height + (clock ? 28 : 0)}`, role: "img" });
  svg.setAttribute("aria-label", `${variable.title} along the run`);
  for (const value of ticks(low, high, 4)) {
    draw(svg, "path", { class: "grid", d: `M58,${y(value)}H425` });
    draw(svg, "text", { x: 52, y: y(value) + 4, "text-anchor": "end" }, short(value, 7));
  }
  for (const time of ticks(0, end, 7, run.step)) {
    draw(svg, "path", { class: "grid", d: `M${x(time)},5V${height - 5}` });
    if (clock) draw(svg, "text", { x: x(time), y: height + 9, "text-anchor": "middle" }, short(time));
  }
  if (clock) draw(svg, "text", { x: x(end / 2), y: height + 24, "text-anchor": "middle" }, clock);
  const bounds = variable.bounds.filter((bound) => low <= bound && bound <= high);
  for (const bound of bounds) draw(svg, "path", { class: "bound", d: `M58,${y(bound)}H425` });
  caption.textContent = variable.title + (bounds.length ? ", with its bound dashed" : "");
  const points = Array.from(values, (value, k) => [x(k * run.step), y(value)]);
  const stairs = points.flatMap((point, k) => [point, [x((k + 1) * run.step), point[1]]]);
  draw(svg, "path", { class: "curve", d: held ? outline(stairs) : outline(points, (k) => wraps(variable, values, k)) });
  if (marked) draw(svg, "path", { class: "cross", d: CROSS, transform: `translate(${points.at(-1)})` });
  return figure;
}

class Explorer {
  constructor(root, map, runs) {
    Object.assign(this, map, { runs });
    this.shape = [0, 1, 2].map((axis) => this.nodes[this.free[axis]]?.length ?? 1);
    this.figures = [...root.querySelectorAll(".sheet")];
    this.buttons = [...root.querySelectorAll(".slices button")];
    [this.tip, this.story, this.charts] = [".tip", ".story", ".charts"].map((name) => root.querySelector(name));
    this.views = this.sheets.map((sheet, slice) => this.view(sheet, slice));
    this.buttons.forEach((button, slice) => button.addEventListener("click", () => this.open(slice)));
    this.open(this.sheets.length >> 1);
  }

  /** The layer over one picture, with its events. */
  view({ frame: [left, top, width, height], limits: [x0, x1, y0, y1] }, slice) {
    const svg = this.figures[slice].querySelector("svg");
    const box = { x: left, y: top, width, height };
    draw(svg, "rect", { ...box, class: "frame", fill: "none" });
    const clipped = draw(svg, "svg", { ...box, viewBox: Object.values(box).join(" ") });
    const [marks, cursor] = [draw(svg, "g"), draw(svg, "circle", { class: "cursor", r: 0 })];
    const [x, y] = [scale(x0, x1, left, left + width), scale(y0, y1, top + height, top)];
    const place = (state) => [x(state[this.free[0]]), y(state[this.free[1]] ?? 0)];
    const under = (event) => {
      const point = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse());
      const shares = [(point.x - left) / width, 1 - (point.y - top) / height];
      const [i, j] = shares.map((share, axis) => Math.floor(share * this.shape[axis]));
      return shares.every((share) => 0 <= share && share < 1) ? this.node(i, j, slice) : null;
    };
    svg.addEventListener("pointermove", (event) => this.point(under(event)));
    for (const name of ["pointerleave", "blur"]) svg.addEventListener(name, () => this.point(null));
    svg.addEventListener("click", (event) => under(event) !== null && this.choose(under(event)));
    svg.addEventListener("keydown", (event) => this.press(event, slice));
    return { svg, box, clipped, marks, cursor, place };
  }

  node(i, j, slice) {
    return (i * this.shape[1] + j) * this.shape[2] + slice;
  }

  indices(node) {
    const [, rows, slices] = this.shape;
    return [Math.floor(node / slices / rows), Math.floor(node / slices) % rows, node % slices];
  }

  state(node) {
    const indices = this.indices(node);
    return this.nodes.map((axis, state) => axis[indices[this.free.indexOf(state)] ?? 0]);
  }

  named(node) {
    const word = (value, { name, unit }) => `${name} = ${short(value)}${unit ? ` ${unit}` : ""}`;
    return this.state(node).map((value, k) => word(value, this.variables[k])).join(", ");
  }

  verdict(node) {
    const label = this.labels[node];
    const lost = label === this.codes.initial && this.lostAt[node] >= 0 ? `, at step ${this.lostAt[node]}` : "";
    const plain = [this.codes.unknown, this.codes.violating, this.codes.lasting].includes(label);
    const unproven = label === this.codes.endless ? "; its set was checked at samples, not proven" : "; observed, not proven";
    const evidence = plain ? "" : this.proven[node] ? "; proven" : unproven;
    const between = this.between[node] ? "; breaks a constraint between samples" : "";
    return this.meanings[label] + lost + evidence + between;
  }

  /** Shows a slice, with a telling run: the one that is lost latest, or else a safe one from far out. */
  open(slice) {
    this.figures.forEach((figure, k) => figure.classList.toggle("away", k !== slice));
    this.buttons.forEach((button, k) => button.setAttribute("aria-pressed", k === slice));
    const offCentre = (node) => Math.hypot(...[0, 1].map((k) => (this.indices(node)[k] + 0.5) / this.shape[k] - 0.5));
    const interest = (node) => {
      if (this.labels[node] === this.codes.initial) return 2 + this.runs.get(node).last;
      return (this.labels[node] === this.codes.endless) - Math.abs(offCentre(node) - 0.3);
    };
    const node = this.best(slice, interest);
    if (node === null) this.clear("There is no run to draw here.");
    else this.choose(node);
  }

  /** The node of this slice that has a run, and the highest score above minus infinity. */
  best(slice, score) {
    let [found, highest] = [null, -Infinity];
    for (const node of this.runs.keys()) {
      const value = node % this.shape[2] === slice ? score(node) : -Infinity;
      if (value > highest) [found, highest] = [node, value];
    }
    return found;
  }

  point(node) {
    this.pointed = node;
    this.tip.hidden = node === null;
    for (const { cursor } of this.views) cursor.setAttribute("r", 0);
    if (node === null) return;
    const { cursor, place } = this.views[node % this.shape[2]];
    const [cx, cy] = place(this.state(node));
    for (const [name, value] of Object.entries({ cx, cy, r: 3.5 })) cursor.setAttribute(name, value);
    say(this.tip, this.named(node), this.verdict(node));
    const [ring, room] = [cursor, this.tip.parentElement].map((element) => element.getBoundingClientRect());
    this.tip.style.left = `${clamp(ring.right - room.left, 0, room.width - this.tip.offsetWidth)}px`;
    this.tip.style.top = `${ring.bottom - room.top + 14}px`;
  }

  press(event, slice) {
    const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowDown: [0, -1], ArrowUp: [0, 1], Enter: [0, 0] }[event.key];
    if (!move) return;
    event.preventDefault();
    const here = (this.pointed ?? null) === null ? this.shape.map((count) => count >> 1) : this.indices(this.pointed);
    this.point(this.node(...move.map((step, axis) => clamp(here[axis] + step, 0, this.shape[axis] - 1)), slice));
    if (event.key === "Enter") this.choose(this.pointed);
  }

  clear(heading, story = "") {
    for (const { clipped, marks } of this.views) for (const layer of [clipped, marks]) layer.replaceChildren();
    this.charts.replaceChildren();
    say(this.story, heading, story);
  }

  choose(clicked) {
    const [i, j, slice] = this.indices(clicked);
    const nearness = (node) => {
      const [k, l] = this.indices(node);
      const alike = this.labels[node] === this.labels[clicked];
      return alike ? -Math.hypot((k - i) / this.shape[0], (l - j) / this.shape[1]) : -Infinity;
    };
    const node = this.best(slice, nearness);
    if (node === null) return this.clear(this.named(clicked), `This page has no run from here: ${this.verdict(clicked)}.`);
    const run = this.runs.get(node);
    const fate = run.fails ? `The cross is at step ${run.last}, where ${run.ending}.` : `Its first ${run.last} steps are drawn.`;
    const instead = node === clicked ? "" : " This is the nearest node that has a run on this page.";
    this.clear(`Run from ${this.named(node)}`, `Label: ${this.verdict(node)}. ${fate}${instead}`);
    this.trace(run, this.views[slice]);
    const [states, count] = [this.nodes.length, this.variables.length];
    const options = (k) => ({
      held: this.held && k >= states,
      marked: run.fails && k < states && Number.isFinite(run.series[k].at(-1)),
      clock: k === count - 1 ? this.clock : "",
      height: clamp(330 / count, 56, 100),
    });
    this.charts.append(...this.variables.map((variable, k) => chart(variable, run.series[k], run, options(k))));
  }

  /** The run on the map. One that fails beyond the window gets its cross on the frame. */
  trace(run, { box, clipped, marks, place }) {
    const points = Array.from({ length: run.last + 1 }, (_, k) => place(run.series.map((values) => values[k])));
    const jumps = (k) => this.free.slice(0, 2).some((state) => wraps(this.variables[state], run.series[state], k));
    for (const name of ["halo", "path"]) draw(clipped, "path", { class: name, d: outline(points, jumps) });
    draw(marks, "circle", { class: "start", cx: points[0][0], cy: points[0][1], r: 3 });
    const [x, y] = points.at(-1);
    const where = [clamp(x, box.x, box.x + box.width), clamp(y, box.y, box.y + box.height)];
    if (run.fails) draw(marks, "path", { class: "cross", d: CROSS, transform: `translate(${where})` });
  }
}

const data = JSON.parse(document.getElementById("data").textContent);
for (const [k, root] of document.querySelectorAll(".explorer").entries()) {
  const map = data.maps[k];
  for (const key of ["labels", "proven", "lostAt", "between"]) map[key] = await unpack(map[key], Int32Array);
  new Explorer(root, map, await unpackRuns(data.runs[map.runs], map.variables.length));
}
document.body.classList.add("ready");
