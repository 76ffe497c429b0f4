// The review page of `label`: shows one point at a time, stores the answers, and saves them as review.json.

const CLASS_KEYS = "1234567890abcdefghijklmnpqrtvwxyz"; // o, s and u are taken
const STEPS_PER_RADIUS = 2048; // as in review.py
const HEIGHT_COLOURS = [[60, 90, 200], [30, 160, 190], [90, 200, 110], [230, 215, 80], [235, 120, 60]];
const INITIAL_VIEW = { range: 1.15, pitch: 0.7, core: 0.33 }; // lengths are in radii of the surroundings

const data = JSON.parse(document.getElementById("data").textContent);
const rows = [...data.review.checks, ...data.review.locations];
const items = data.items.map((item) => ({ ...item, row: rows[item.row] }));
// As in check.csv, a class named "other" takes precedence over the answer for none of the classes.
const otherChoice = data.classes.find(({ name }) => name.trim().toLowerCase() === "other") ?? { name: "other", id: NO_LABEL };
const choices = [...new Set([...data.classes, otherChoice])];
const find = (selector) => document.querySelector(selector);
const isCheck = ({ row }) => "number" in row;
const locations = items.filter((item) => !isCheck(item));
const formatTitle = (item) => (isCheck(item) ? `Check point ${item.row.number}` : `Location ${locations.indexOf(item) + 1}`);
const decodeBytes = (text) => Uint8Array.from(atob(text), (character) => character.charCodeAt(0));

// An entry per point, so that answers outlive a new version of the page, and two tabs do not overwrite each other.
const getStorageKey = ({ row }) => JSON.stringify(["pixpoint", location.pathname, row.scene, row.x, row.y, row.z]);
const readEntry = (item) => JSON.parse(localStorage.getItem(getStorageKey(item)));
const writeEntry = (item, entry) => localStorage.setItem(getStorageKey(item), JSON.stringify(entry));
const getAnswer = (item) => choices.find(({ id }) => id === readEntry(item)?.id);

// Returns positions in radii with the reviewed point first, and RGB colours for the two halves of the 3D view.
function decodeSurroundings(item) {
  const steps = new Int16Array(decodeBytes(item.xyz).buffer);
  const xyz = Float32Array.from([0, 0, 0, ...steps], (step) => step / STEPS_PER_RADIUS);
  const heights = xyz.filter((_, index) => index % 3 === 2), sorted = heights.toSorted();
  const [low, high] = [0.01, 0.99].map((quantile) => sorted[Math.floor(quantile * sorted.length)]);
  const byHeight = new Uint8Array(xyz.length), measured = new Uint8Array(xyz.length).fill(200);
  heights.forEach((height, point) => {
    // The square root spreads the low heights, where ground and low objects differ.
    const level = Math.sqrt(Math.min(Math.max((height - low) / (high - low || 1), 0), 0.999)) * (HEIGHT_COLOURS.length - 1);
    const [from, to] = HEIGHT_COLOURS.slice(Math.floor(level));
    byHeight.set(from.map((channel, n) => channel + (level % 1) * (to[n] - channel)), 3 * point);
  });
  if (item.rgb) measured.set(decodeBytes(item.rgb), 3);
  else if (item.intensity) decodeBytes(item.intensity).forEach((level, point) => measured.fill(70 + 0.72 * level, 3 * point + 3, 3 * point + 6));
  return { xyz, colours: [byHeight, measured], lowest: low };
}

// Draws the slab through the point that faces the camera of the 3D view, to scale, with a grid that starts at the point.
function drawSection(item, { xyz, colours, lowest }, orbit) {
  const canvas = find("#section canvas"), context = canvas.getContext("2d");
  const { clientWidth: width, clientHeight: height } = canvas;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  context.setTransform(devicePixelRatio, 0, 0, devicePixelRatio, canvas.width / 2, canvas.height / 2);
  // At first it reaches down to the ground, without which a roof looks like a road.
  const halfHeight = (Math.max(-1.15 * lowest, 0.22) * orbit.range) / INITIAL_VIEW.range;
  const scale = height / 2 / halfHeight, halfThickness = 0.12 * halfHeight;
  const [rightX, rightY] = orbit.axes()[0];

  const minSpacing = (35 * item.radius) / scale, decade = 10 ** Math.floor(Math.log10(minSpacing));
  const spacing = [1, 2, 5, 10].map((step) => step * decade).find((step) => step >= minSpacing);
  const pixels = (spacing / item.radius) * scale, lineCount = Math.ceil(Math.max(width, height) / 2 / pixels);
  const formatLength = (length) => `${Number(length.toPrecision(2))} ${item.unit}`;
  context.font = "12px sans-serif";
  for (let line = -lineCount; line <= lineCount; line++) {
    context.fillStyle = line ? "#2a3340" : "#566170";
    context.fillRect(line * pixels, -height, 1, 2 * height);
    context.fillRect(-width, line * pixels, 2 * width, 1);
  }
  for (let index = 3; index < xyz.length; index += 3) {
    const [x, y, z] = xyz.subarray(index, index + 3);
    if (Math.abs(x * rightY - y * rightX) > halfThickness) continue;
    context.fillStyle = `rgb(${colours[0].subarray(index, index + 3)})`;
    context.fillRect((x * rightX + y * rightY) * scale - 1.5, -z * scale - 1.5, 3, 3);
  }
  context.fillStyle = "#a5b1c0";
  for (let line = -lineCount; line <= lineCount; line++) context.fillText(formatLength(line * spacing), 6 - width / 2, -line * pixels - 3);
  for (const [radius, colour] of [[7, "black"], [4.5, "#fff233"]]) {
    context.fillStyle = colour;
    context.beginPath();
    context.arc(0, 0, radius, 0, 2 * Math.PI);
    context.fill();
  }
  find("#section figcaption").textContent = `Vertical section, ${formatLength(2 * halfThickness * item.radius)} thick. Heights are from the point.`;
}

function buildCrop({ name, x, y, jpeg }) {
  const image = element("img", { src: `data:image/jpeg;base64,${jpeg}`, alt: name });
  const marker = element("i", { style: `left: ${100 * x}%; top: ${100 * y}%` });
  return element("figure", {}, element("div", { className: "spot" }, image, marker), element("figcaption", {}, name));
}

class ReviewPage {
  orbit = new Orbit(1);
  history = []; // for undo: the index and the earlier entry of each point that was answered or skipped

  constructor() {
    const canvas = find("#cloud canvas"), gl = canvas.getContext("webgl", { preserveDrawingBuffer: true, antialias: false });
    if (gl?.getExtension("WEBGL_depth_texture")) this.painter = new Painter(gl, new Float32Array());
    else find("#cloud").hidden = true;
    bindOrbitControls(canvas, this.orbit, () => this.draw(), () => {});
    find("#panes").addEventListener("wheel", (event) => {
      event.preventDefault();
      this.orbit.zoom(Math.sign(event.deltaY));
      this.draw();
    }, { passive: false });
    this.addControls();
    this.show(this.findPending(0));
    new ResizeObserver(() => this.draw()).observe(find("#section canvas"));
  }

  addControls() {
    const actions = new Map();
    const addButton = (key, action, name) => {
      actions.set(key, action);
      return find("#keys").appendChild(element("button", { onclick: action }, element("kbd", {}, key), name));
    };
    this.choiceButtons = choices.map((choice, index) => {
      const key = choice === otherChoice ? "o" : CLASS_KEYS.charAt(index);
      return addButton(key, () => this.answer(choice), choice.name);
    });
    addButton("s", () => this.answer(null), "skip");
    addButton("u", () => this.undo(), "undo");
    addEventListener("keydown", (event) => {
      if (!event.repeat && !event.ctrlKey && !event.metaKey && !event.altKey) actions.get(event.key.toLowerCase())?.();
    });
    find("#save").onclick = () => this.save();
    this.answerCells = items.map((item, index) => {
      const link = element("button", { onclick: () => (this.show(index), scrollTo(0, 0)) }, formatTitle(item));
      const { scene, x, y, z, reason } = item.row;
      const cells = [link, "", scene, x, y, z, reason ?? "Random sample"].map((content) => element("td", {}, content));
      find("#list tbody").append(element("tr", {}, ...cells));
      return cells[1];
    });
  }

  // The first unanswered index from `start` on, wrapping around to skipped points. -1 if there is none.
  findPending(start) {
    const pending = [...items.keys()].filter((index) => !getAnswer(items[index]));
    return pending.find((index) => index >= start) ?? pending[0] ?? -1;
  }

  // A null `choice` skips the point.
  answer(choice) {
    const item = items[this.index];
    if (!item) return;
    this.history.push([this.index, readEntry(item)]);
    if (choice) writeEntry(item, { id: choice.id, isSaved: false });
    this.show(this.findPending(this.index + 1), `${formatTitle(item)}: ${choice?.name ?? "skipped"}.`);
  }

  undo() {
    if (!this.history.length) return;
    const [index, entry] = this.history.pop();
    writeEntry(items[index], entry && { ...entry, isSaved: false });
    this.show(index, "Undone.");
  }

  save() {
    for (const item of items) {
      item.row.class = getAnswer(item)?.id ?? null;
      if (getAnswer(item)) writeEntry(item, { id: item.row.class, isSaved: true });
    }
    const file = new Blob([JSON.stringify(data.review)], { type: "application/json" });
    element("a", { href: URL.createObjectURL(file), download: "review.json" }).click();
    this.updateStatus("Move review.json into the directory of this page, and run pixpoint label again.");
  }

  show(index, message = "") {
    this.index = index;
    const item = items[index];
    find("#panes").hidden = !item;
    if (items.length) find("#title").textContent = item ? formatTitle(item) : "All points are answered";
    this.updateStatus(message);
    if (!item) return;
    this.surroundings = decodeSurroundings(item);
    const { xyz, colours } = this.surroundings;
    Object.assign(this.orbit, INITIAL_VIEW, { target: [0, 0, 0] });
    this.painter?.setPositions(xyz);
    colours.forEach((values, side) => this.painter?.colour(side, values));
    find("#cloud figcaption").textContent = `Left: height. Right: ${item.rgb ? "colour" : item.intensity ? "intensity" : "shape"}.`;
    find("#crops").replaceChildren(...item.crops.map(buildCrop));
    this.draw();
  }

  draw() {
    if (!items[this.index]) return;
    this.painter?.draw(this.orbit, 0);
    drawSection(items[this.index], this.surroundings, this.orbit);
  }

  updateStatus(message) {
    const answers = items.map(getAnswer), checkCount = items.length - locations.length;
    const formatCount = (some) => `${some.filter(Boolean).length} of ${some.length}`;
    find("#progress").textContent = `${formatCount(answers.slice(0, checkCount))} check points, ${formatCount(answers.slice(checkCount))} locations`;
    const unsavedCount = items.filter((item, index) => answers[index] && !readEntry(item).isSaved).length;
    find("#unsaved").textContent = unsavedCount ? `${unsavedCount} not in a saved file` : "";
    const lastAnswered = answers.slice(0, checkCount).findLastIndex(Boolean);
    const skippedCount = answers.slice(0, lastAnswered + 1).filter((answer) => !answer).length;
    const warning = skippedCount ? `Skipped check points (${skippedCount}) return at the end. The estimate needs them: answer "other" if no class fits.` : "";
    find("#hint").textContent = `${message} ${warning}`;
    answers.forEach((answer, index) => (this.answerCells[index].textContent = answer?.name ?? ""));
    this.choiceButtons.forEach((button, index) => (button.ariaPressed = choices[index] === answers[this.index]));
  }
}

new ReviewPage();
