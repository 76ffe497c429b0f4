// The 3D viewer: its data, its controls, and the details of a picked point.

const NO_LABEL = 255;

async function decodeArray(text, Type = Uint8Array) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Type(await new Response(stream).arrayBuffer());
}

// In place.
async function decodeCloud(cloud) {
  cloud.xyz = Float32Array.from(await decodeArray(cloud.xyz, Int16Array), (value) => value / 8191);
  for (const layer of cloud.layers) {
    for (const name of ["codes", "shares", "gates"]) layer[name] &&= await decodeArray(layer[name]);
  }
  const { correspondences } = cloud;
  if (!correspondences) return;
  for (const name of ["listed", "position", "degrees"]) correspondences[name] = await decodeArray(correspondences[name]);
  for (const name of ["counts", "view", "distance"]) correspondences[name] = await decodeArray(correspondences[name], Uint16Array);
}

// A code per point, and the name and colour of each code.
function getColouring(cloud, layer, errors) {
  if (!errors) return [layer.codes, layer.key ?? cloud.classes];
  const truth = cloud.layers[0].codes;
  const outcome = (label, point) => (truth[point] === NO_LABEL ? 2 : Number(label !== truth[point]));
  return [layer.codes.map(outcome), cloud.outcomes];
}

function buildViewCard(correspondences, pair, weightedLayers) {
  const { name, thumbnail } = correspondences.cameras[correspondences.view[pair]];
  const [left, top] = [0, 1].map((axis) => correspondences.position[2 * pair + axis] / 2.55);
  const metres = correspondences.distance[pair] * correspondences.metresPerStep;
  const weights = weightedLayers.map(({ title, shares }) => `weight in ${title}: ${(shares[pair] / 255).toFixed(2)}`);
  const spot = thumbnail ? [element("img", { src: thumbnail, alt: name }), element("i", { style: `left: ${left}%; top: ${top}%` })] : [];
  const lines = [name, `${metres.toFixed(1)} m, at ${correspondences.degrees[pair]}° to the normal`, ...weights];
  return element("figure", {}, element("div", { className: "spot" }, ...spot), element("figcaption", {}, lines.join("\n")));
}

function describePoint(root, cloud, point, shown) {
  const layers = [...new Set([cloud.layers[0], ...shown])];
  const sentences = layers.map(({ title, codes, key }) => `${title}: ${(key ?? cloud.classes)[codes[point]][0]}.`);
  const { correspondences } = cloud;
  if (correspondences) {
    const count = correspondences.counts[point], listed = correspondences.listed[point];
    const weightedLayers = count ? layers.filter((layer) => layer.shares) : [];
    sentences.push(count ? `Seen in ${count} of the images${count > listed ? `; the nearest ${listed} are shown` : ""}.` : "No camera sees it.");
    for (const { title, gates } of weightedLayers.filter((layer) => layer.gates[point] < 98)) {
      sentences.push(`The gate of ${title} lets ${gates[point]}% of these views' features through.`);
    }
    const first = correspondences.listed.subarray(0, point).reduce((sum, own) => sum + own, 0);
    root.querySelector(".views").replaceChildren(...Array.from({ length: listed }, (_, n) => buildViewCard(correspondences, first + n, weightedLayers)));
  }
  root.querySelector(".picked").textContent = sentences.join(" ");
}

function bindOrbitControls(canvas, orbit, changed, pick) {
  let dragged = 0;
  canvas.onpointerdown = (event) => {
    dragged = 0;
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = ({ buttons, shiftKey, movementX, movementY }) => {
    if (!buttons) return;
    dragged += Math.hypot(movementX, movementY);
    orbit[shiftKey || buttons > 1 ? "move" : "turn"](movementX / canvas.clientHeight, movementY / canvas.clientHeight);
    changed();
  };
  canvas.onclick = ({ offsetX, offsetY }) => {
    const half = canvas.clientWidth / 2, height = canvas.clientHeight;
    const middle = offsetX < half ? half / 2 - 2 : 1.5 * half + 2;
    if (dragged < 4) pick((offsetX - middle) / height, offsetY / height - 0.5, 0.04);
  };
  canvas.onkeydown = (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return; // the browser's own keys
    const step = { ArrowLeft: [-0.04, 0], ArrowRight: [0.04, 0], ArrowUp: [0, -0.04], ArrowDown: [0, 0.04] }[event.key];
    if (step) orbit[event.shiftKey ? "move" : "turn"](...step);
    else if (["+", "=", "-"].includes(event.key)) orbit.zoom(event.key === "-" ? 1 : -1);
    else if (["Enter", " "].includes(event.key)) pick(0, 0, Infinity);
    else return;
    event.preventDefault();
    changed();
  };
  canvas.oncontextmenu = (event) => event.preventDefault();
  // A plain wheel scrolls the page. A pinch on a touchpad comes with ctrlKey too.
  canvas.addEventListener("wheel", (event) => {
    if (!event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    orbit.zoom(Math.max(-1, Math.min(1, event.deltaY / 40)));
    changed();
  }, { passive: false });
}

async function startViewer(root, cloud) {
  const canvas = root.querySelector("canvas");
  const gl = canvas.getContext("webgl", { preserveDrawingBuffer: true, antialias: false });
  if (!gl?.getExtension("WEBGL_depth_texture")) {
    root.replaceChildren(element("p", {}, "This browser has no WebGL. The images show the same scene."));
    return;
  }
  await decodeCloud(cloud);
  const painter = new Painter(gl, cloud.xyz), orbit = new Orbit(cloud.core);
  const [menus, errors, legends] = [".layer", ".errors", ".legend"].map((name) => [...root.querySelectorAll(name)]);
  let picked = -1;
  const draw = () => painter.draw(orbit, picked);

  function refresh() {
    const shown = menus.map((menu) => cloud.layers[menu.selectedIndex]);
    shown.forEach((layer, side) => {
      errors[side].parentElement.hidden = !cloud.outcomes;
      errors[side].disabled = !cloud.outcomes || layer === cloud.layers[0] || Boolean(layer.key);
      const [codes, key] = getColouring(cloud, layer, errors[side].checked && !errors[side].disabled);
      const colours = new Uint8Array(3 * codes.length);
      codes.forEach((code, point) => colours.set(key[code][1], 3 * point));
      painter.colour(side, colours);
      const used = [...new Set(codes)].sort((a, b) => a - b);
      legends[side].replaceChildren(...used.map((code) => element("span", {}, makeSwatch(`rgb(${key[code][1]})`), key[code][0])));
    });
    if (picked >= 0) describePoint(root, cloud, picked, shown);
    draw();
  }

  menus.forEach((menu, side) => {
    menu.append(...cloud.layers.map(({ title }) => new Option(title)));
    menu.selectedIndex = Math.min(side, menu.length - 1);
  });
  bindOrbitControls(canvas, orbit, draw, (x, y, reach) => {
    const found = orbit.pick(cloud.xyz, x, y, reach);
    if (found >= 0) picked = found;
    refresh();
  });
  for (const button of root.querySelectorAll(".zoom button")) {
    button.onclick = () => {
      if (button.dataset.steps) orbit.zoom(Number(button.dataset.steps));
      else orbit.reset();
      draw();
    };
  }
  observeControls([...menus, ...errors], refresh);
  new ResizeObserver(draw).observe(canvas);
  root.querySelector(".about").textContent = cloud.about;
}
