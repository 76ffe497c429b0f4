// The camera of the 3D viewer, and its drawing: one cloud in two halves of a canvas.

const FOCAL = 2.2;
const POINT_VERTEX = `
attribute vec3 position, colour;
uniform mat3 turn;
uniform vec3 target;
uniform vec2 focal;
uniform float range, size;
varying vec3 tint;
void main() {
  vec3 eye = turn * (position - target);
  float depth = eye.z + range;
  // The depth buffer holds the logarithm of depth, so shading is the same at any zoom.
  gl_Position = vec4(eye.xy * focal, log2(max(depth, 1e-6)) / 10.0 * depth, depth);
  gl_PointSize = size < 0.0 ? -size : clamp(size / depth, 1.5, 14.0);
  tint = colour;
}`;
const POINT_FRAGMENT = `
precision mediump float;
varying vec3 tint;
void main() {
  if (length(gl_PointCoord - 0.5) > 0.55) discard;
  gl_FragColor = vec4(tint, 1.0);
}`;
const SHADE_VERTEX = `
attribute vec3 position;
varying vec2 place;
void main() {
  place = 0.5 * position.xy + 0.5;
  gl_Position = vec4(position, 1.0);
}`;
// Eye-dome lighting, as in rasterization.py: a pixel is darker the further it is behind its neighbours.
const SHADE_FRAGMENT = `
precision highp float;
uniform sampler2D colours;
uniform highp sampler2D depths;
uniform vec2 stride;
varying vec2 place;
float behind(vec2 way) {
  return clamp(texture2D(depths, place).r - texture2D(depths, place + way * stride).r, 0.0, 0.001);
}
void main() {
  float sum = behind(vec2(1, 0)) + behind(vec2(-1, 0)) + behind(vec2(0, 1)) + behind(vec2(0, -1));
  vec4 colour = texture2D(colours, place);
  gl_FragColor = vec4(colour.rgb * (0.5 + 0.5 * exp(-700.0 * sum)), colour.a);
}`;

class Orbit {
  constructor(core) {
    this.core = core;
    this.reset();
  }

  reset() { Object.assign(this, { yaw: 0.9, pitch: 0.75, range: 2.3 * this.core, target: [0, 0, 0] }); }

  // Right, up and forward, in the world.
  axes() {
    const [sy, cy, sp, cp] = [Math.sin(this.yaw), Math.cos(this.yaw), Math.sin(this.pitch), Math.cos(this.pitch)];
    return [[cy, -sy, 0], [sy * sp, cy * sp, cp], [sy * cp, cy * cp, -sp]];
  }

  turn(x, y) {
    this.yaw += 3 * x;
    this.pitch = Math.min(Math.max(this.pitch + 3 * y, -1.57), 1.57);
  }

  move(x, y) {
    const [right, up] = this.axes(), scale = (2 * this.range) / FOCAL;
    this.target = this.target.map((value, n) => value + scale * (y * up[n] - x * right[n]));
  }

  zoom(steps) { this.range = Math.min(Math.max(this.range * 1.15 ** steps, 0.02), 10); }

  // The front point within `reach` of (x, y), which count from the middle of a half, in canvas heights.
  pick(xyz, x, y, reach) {
    const axes = this.axes();
    let best = -1, bestCost = Infinity;
    for (let point = 0; point < xyz.length / 3; point++) {
      const [right, up, ahead] = axes.map((axis) => axis.reduce((sum, a, n) => sum + a * (xyz[3 * point + n] - this.target[n]), 0));
      const depth = ahead + this.range, gap = Math.hypot((right * FOCAL) / depth / 2 - x, (-up * FOCAL) / depth / 2 - y);
      const cost = gap < 0.006 ? depth : 100 + gap;
      if (depth > 0.002 && gap < reach && cost < bestCost) [best, bestCost] = [point, cost];
    }
    return best;
  }
}

function makeProgram(gl, vertex, fragment) {
  const program = gl.createProgram();
  for (const [kind, source] of [[gl.VERTEX_SHADER, vertex], [gl.FRAGMENT_SHADER, fragment]]) {
    const shader = gl.createShader(kind);
    gl.shaderSource(shader, source);
    gl.compileShader(shader);
    gl.attachShader(program, shader);
  }
  ["position", "colour"].forEach((name, n) => gl.bindAttribLocation(program, n, name));
  gl.linkProgram(program);
  return program;
}

class Painter {
  // The context must have the extension WEBGL_depth_texture.
  constructor(gl, xyz) {
    this.gl = gl;
    this.points = makeProgram(gl, POINT_VERTEX, POINT_FRAGMENT);
    this.shade = makeProgram(gl, SHADE_VERTEX, SHADE_FRAGMENT);
    this.positions = gl.createBuffer();
    this.setPositions(xyz);
    this.screen = this.upload(gl.createBuffer(), new Float32Array([-1, -1, 0, 3, -1, 0, -1, 3, 0]));
    this.colours = [gl.createBuffer(), gl.createBuffer()];
    this.textures = [gl.createTexture(), gl.createTexture()];
    this.frame = gl.createFramebuffer();
    gl.enableVertexAttribArray(0);
  }

  upload(buffer, values) {
    this.gl.bindBuffer(this.gl.ARRAY_BUFFER, buffer);
    this.gl.bufferData(this.gl.ARRAY_BUFFER, values, this.gl.STATIC_DRAW);
    return buffer;
  }

  setPositions(xyz) {
    this.count = xyz.length / 3;
    this.upload(this.positions, xyz);
  }

  colour(side, values) { this.upload(this.colours[side], values); }

  // Gives the canvas, and the colour and depth textures behind it, the size that it has on screen.
  resize() {
    const { gl } = this, { canvas } = gl;
    const width = 2 * Math.round((canvas.clientWidth * devicePixelRatio) / 2);
    const height = Math.round(canvas.clientHeight * devicePixelRatio);
    if (canvas.width === width && canvas.height === height) return;
    Object.assign(canvas, { width, height });
    const kinds = [[gl.RGBA, gl.UNSIGNED_BYTE, gl.COLOR_ATTACHMENT0], [gl.DEPTH_COMPONENT, gl.UNSIGNED_INT, gl.DEPTH_ATTACHMENT]];
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.frame);
    kinds.forEach(([format, type, attachment], unit) => {
      gl.activeTexture(gl.TEXTURE0 + unit);
      gl.bindTexture(gl.TEXTURE_2D, this.textures[unit]);
      gl.texImage2D(gl.TEXTURE_2D, 0, format, width, height, 0, format, type, null);
      for (const name of [gl.TEXTURE_MIN_FILTER, gl.TEXTURE_MAG_FILTER]) gl.texParameteri(gl.TEXTURE_2D, name, gl.NEAREST);
      for (const name of [gl.TEXTURE_WRAP_S, gl.TEXTURE_WRAP_T]) gl.texParameteri(gl.TEXTURE_2D, name, gl.CLAMP_TO_EDGE);
      gl.framebufferTexture2D(gl.FRAMEBUFFER, attachment, gl.TEXTURE_2D, this.textures[unit], 0);
    });
  }

  use(program, positions) {
    const { gl } = this;
    gl.useProgram(program);
    gl.bindBuffer(gl.ARRAY_BUFFER, positions);
    gl.vertexAttribPointer(0, 3, gl.FLOAT, false, 0, 0);
    return (name) => gl.getUniformLocation(program, name);
  }

  draw(orbit, picked) {
    const { gl } = this, { canvas } = gl;
    if (!canvas.clientWidth) return; // its section is collapsed
    this.resize();
    gl.bindFramebuffer(gl.FRAMEBUFFER, this.frame);
    gl.clear(gl.COLOR_BUFFER_BIT | gl.DEPTH_BUFFER_BIT);
    this.drawPoints(orbit, picked);
    gl.bindFramebuffer(gl.FRAMEBUFFER, null);
    gl.viewport(0, 0, canvas.width, canvas.height);
    const uniform = this.use(this.shade, this.screen);
    gl.uniform1i(uniform("depths"), 1);
    gl.uniform2f(uniform("stride"), (2 * devicePixelRatio) / canvas.width, (2 * devicePixelRatio) / canvas.height);
    gl.drawArrays(gl.TRIANGLES, 0, 3);
  }

  drawPoints(orbit, picked) {
    const { gl } = this, { width, height } = gl.canvas;
    const uniform = this.use(this.points, this.positions), axes = orbit.axes();
    gl.uniformMatrix3fv(uniform("turn"), false, [0, 1, 2].flatMap((n) => axes.map((axis) => axis[n])));
    gl.uniform3fv(uniform("target"), orbit.target);
    gl.uniform2f(uniform("focal"), (FOCAL * height) / (width / 2 - 4), FOCAL);
    gl.uniform1f(uniform("range"), orbit.range);
    gl.enable(gl.DEPTH_TEST);
    this.colours.forEach((buffer, side) => {
      gl.viewport(side * (width / 2 + 4), 0, width / 2 - 4, height);
      gl.bindBuffer(gl.ARRAY_BUFFER, buffer);
      gl.vertexAttribPointer(1, 3, gl.UNSIGNED_BYTE, true, 0, 0);
      gl.enableVertexAttribArray(1);
      gl.depthFunc(gl.LESS);
      gl.uniform1f(uniform("size"), (4 * height * orbit.core) / Math.sqrt(this.count));
      gl.drawArrays(gl.POINTS, 0, this.count);
      gl.disableVertexAttribArray(1);
      gl.depthFunc(gl.ALWAYS);
      for (const [pixels, ...colour] of picked < 0 ? [] : [[16, 0, 0, 0], [10, 1, 0.95, 0.2]]) {
        gl.uniform1f(uniform("size"), -pixels * devicePixelRatio);
        gl.vertexAttrib3f(1, ...colour);
        gl.drawArrays(gl.POINTS, picked, 1);
      }
    });
    gl.disable(gl.DEPTH_TEST);
  }
}
