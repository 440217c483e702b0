// Draws the charts of charts.py. Their words reach the document only as text.

const MARGIN = { left: 44, right: 6, top: 6, bottom: 20 };
const palette = getComputedStyle(document.documentElement);
const colour = (name) => palette.getPropertyValue(`--${name}`);

function element(tag, className = "", text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

function key(name, text) {
  const made = element("span", "key", text);
  made.style.setProperty("--colour", colour(name));
  return made;
}

// Round values from low to high, about `count` of them.
function scaleMarks(low, high, count) {
  const rough = (high - low) / count, power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
  const first = Math.ceil(low / step), length = Math.floor(high / step) - first + 1;
  return Array.from({ length }, (_, i) => +((first + i) * step).toPrecision(10));
}

// The index of the first value that is not below x.
function bisect(values, x) {
  let [low, high] = [0, values.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (values[middle] < x) low = middle + 1;
    else high = middle;
  }
  return low;
}

class ChartView {
  constructor(parent) {
    this.title = element("b");
    this.unit = element("span", "quiet");
    this.keys = element("span", "keys");
    this.canvas = element("canvas");
    this.caption = element("div", "caption");
    this.caption.append(this.title, this.unit, this.keys);
    this.root = element("div", "card chart");
    this.root.append(this.caption, this.canvas);
    parent.append(this.root);
  }

  // The time under a mouse event.
  timeAt(event) {
    const box = this.canvas.getBoundingClientRect(), [from, to] = this.span;
    const share = (event.clientX - box.left - MARGIN.left) / (box.width - MARGIN.left - MARGIN.right);
    return from + Math.min(Math.max(share, 0), 1) * (to - from);
  }

  draw(chart, { span, seams = [], faults = [], cursor = null, selection = null }) {
    const { clientWidth: width, clientHeight: height } = this.canvas;
    this.span = span;
    this.#label(chart, cursor);
    this.canvas.width = width * devicePixelRatio;
    this.canvas.height = height * devicePixelRatio;
    const pen = this.canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    const [left, right] = [MARGIN.left, width - MARGIN.right];
    const [top, bottom] = [MARGIN.top, height - MARGIN.bottom];
    if (right <= left || bottom <= top) return;
    const [low, high] = this.#range(chart);
    const x = (time) => left + ((time - span[0]) / (span[1] - span[0])) * (right - left);
    const y = (value) => bottom - ((value - low) / (high - low)) * (bottom - top);
    const fill = (name, ...box) => { pen.fillStyle = colour(name); pen.fillRect(...box); };
    const write = (text, align, ...place) => {
      Object.assign(pen, { fillStyle: colour("quiet"), textAlign: align, textBaseline: "middle" });
      pen.fillText(text, ...place);
    };

    pen.font = `11px ${getComputedStyle(this.canvas).fontFamily}`;
    for (const value of chart.lanes ? [] : scaleMarks(low, high, Math.max((bottom - top) / 20, 2.5))) {
      fill("rule", left, Math.round(y(value)), right - left, 1);
      write(Math.abs(value) >= 1e4 ? `${value / 1e3}k` : value, "right", left - 6, y(value));
    }
    for (const time of scaleMarks(...span, (right - left) / 60)) {
      write(`${time} s`, x(time) > right - 16 ? "right" : "center", x(time), bottom + 12);
    }
    pen.beginPath();
    pen.rect(left, 0, right - left, bottom + 3);
    pen.clip();

    const shown = seams.slice(bisect(seams, span[0]), bisect(seams, span[1]));
    if (chart.seams && shown.length < (right - left) / 4) {
      for (const time of shown) fill("seam", Math.round(x(time)), bottom - 5, 1, 8);
      for (const time of shown) fill("rule", Math.round(x(time)), top, 1, bottom - top - 5);
    }
    const lane = (bottom - top) / chart.lanes;
    for (const bars of chart.bars) {
      pen.fillStyle = colour(bars.colour);
      const thickness = (lane - 2) * (bars.thin ? 0.45 : 1);
      for (const [from, to, place] of bars.spans) {
        const under = top + (place + 1) * lane - 1;
        pen.fillRect(x(from), under - thickness, Math.max(x(to) - x(from), 1), thickness);
      }
    }
    for (const line of chart.lines) this.#stroke(pen, line, x, y);
    for (const time of faults) fill("bad", x(time) - 1, top, 2, bottom - top);
    if (cursor !== null) fill("ink", Math.round(x(cursor)), 0, 1, bottom);
    if (selection) {
      pen.globalAlpha = 0.15;
      fill("command", x(selection[0]), 0, x(selection[1]) - x(selection[0]), bottom);
    }
  }

  #label(chart, cursor) {
    const reading = (line) => {
      const index = cursor === null ? -1 : bisect(line.x, cursor + 1e-6) - 1;
      return index < 0 || cursor - line.x[index] > 1.5 ? "" : ` ${line.y[index]}`;
    };
    this.title.textContent = chart.title;
    this.unit.textContent = chart.unit;
    this.keys.replaceChildren(
      ...chart.bars.map((bars) => key(bars.colour, bars.name)),
      ...chart.lines.filter((l) => l.x.length).map((l) => key(l.colour, l.name + reading(l))),
    );
  }

  // Of the points in view, and one beyond each end.
  #indices(line) {
    const [from, to] = this.span.map((time) => bisect(line.x, time));
    return [Math.max(from - 1, 0), Math.min(to + 1, line.x.length)];
  }

  #range(chart) {
    let [low, high] = chart.from_zero ? [0, 0] : [Infinity, -Infinity];
    for (const line of chart.lines) {
      for (const value of line.y.slice(...this.#indices(line))) {
        [low, high] = [Math.min(low, value), Math.max(high, value)];
      }
    }
    if (low > high) return [0, 1];
    const spare = Math.max(chart.least_range - (high - low), 0.1 * (high - low));
    return chart.from_zero ? [0, high + spare] : [low - spare / 2, high + spare / 2];
  }

  #stroke(pen, line, x, y) {
    const [first, end] = this.#indices(line), radius = end - first > 300 ? 1.2 : 2.8;
    pen.strokeStyle = pen.fillStyle = colour(line.colour);
    Object.assign(pen, { lineWidth: line.style === "dashed" ? 2 : 1.25, lineJoin: "bevel" });
    pen.setLineDash(line.style === "dashed" && end - first < 2000 ? [4, 3] : []);
    pen.beginPath();
    for (let i = first; i < end; i++) {
      const place = [x(line.x[i]), y(line.y[i])];
      if (line.style === "dots") {
        pen.moveTo(...place);
        pen.arc(...place, radius, 0, 2 * Math.PI);
      } else pen.lineTo(...place);
    }
    if (line.style === "dots") pen.fill();
    else pen.stroke();
  }
}
