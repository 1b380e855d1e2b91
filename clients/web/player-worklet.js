import { SampleQueue } from "./sample-queue.js";

registerProcessor(
  "streamtts-player",
  class extends AudioWorkletProcessor {
    #queue = new SampleQueue();

    constructor() {
      super();
      this.port.onmessage = ({ data }) => (data ? this.#queue?.push(data) : (this.#queue = null));
    }

    process(_, [[output]]) {
      if (!this.#queue) return false;
      if (output && this.#queue.render(output)) this.port.postMessage(this.#queue.played);
      return true;
    }
  },
);
