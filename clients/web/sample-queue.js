/** Chunks of 16-bit samples, read out end to end on the audio clock. */
export class SampleQueue {
  played = 0;
  #chunks = [];
  #offset = 0;

  push(samples) {
    if (samples.length) this.#chunks.push(samples);
  }

  /** Fills `output`, with silence once the queue is empty. Returns whether there was anything to play. */
  render(output) {
    let filled = 0;
    while (filled < output.length && this.#chunks.length) {
      output[filled++] = this.#chunks[0][this.#offset++] / 32768;
      if (this.#offset === this.#chunks[0].length) {
        this.#chunks.shift();
        this.#offset = 0;
      }
    }
    output.fill(0, filled);
    this.played += filled;
    return filled > 0;
  }
}
