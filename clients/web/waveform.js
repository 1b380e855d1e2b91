const PEAK_SECONDS = 0.01;
const MIN_SECONDS = 6;
const BAR_PIXELS = 5;

/** Bars for all the audio received, coloured as far as it has played. */
export class Waveform {
  #canvas;
  #peaks = [];
  #samples = 0;
  #playedSeconds = 0;
  #frame = 0;

  constructor(canvas) {
    this.#canvas = canvas;
    new ResizeObserver(() => this.#redraw()).observe(canvas);
    matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => this.#redraw());
  }

  clear() {
    this.#peaks = [];
    this.#samples = 0;
    this.advance(0);
  }

  push(samples, sampleRate) {
    for (const sample of samples) {
      const index = Math.floor(this.#samples++ / sampleRate / PEAK_SECONDS);
      this.#peaks[index] = Math.max(this.#peaks[index] ?? 0, Math.abs(sample) / 32768);
    }
    this.#redraw();
  }

  advance(seconds) {
    this.#playedSeconds = seconds;
    this.#redraw();
  }

  #redraw() {
    this.#frame ||= requestAnimationFrame(() => {
      this.#frame = 0;
      this.#draw();
    });
  }

  #draw() {
    const canvas = this.#canvas;
    const { clientWidth: width, clientHeight: height } = canvas;
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    const pen = canvas.getContext("2d");
    pen.scale(devicePixelRatio, devicePixelRatio);
    const style = getComputedStyle(canvas);
    const [played, waiting] = ["--accent", "--bar"].map((name) => style.getPropertyValue(name));

    const bars = Math.floor(width / BAR_PIXELS);
    const peaksPerBar = Math.max(this.#peaks.length, MIN_SECONDS / PEAK_SECONDS) / bars;
    const loudest = this.#peaks.reduce((most, peak) => Math.max(most, peak), 0.3);
    for (let bar = 0; bar < bars; bar++) {
      const first = bar * peaksPerBar;
      const peak = Math.max(0, ...this.#peaks.slice(first, first + peaksPerBar + 1));
      const size = Math.max(3, (height * peak) / loudest);
      pen.fillStyle = first * PEAK_SECONDS < this.#playedSeconds ? played : waiting;
      pen.beginPath();
      pen.roundRect(bar * BAR_PIXELS, (height - size) / 2, BAR_PIXELS - 2, size, 2);
      pen.fill();
    }
  }
}
