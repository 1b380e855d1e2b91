// Gapless playback of a stream of 16-bit samples.

import { SampleQueue } from "./sample-queue.js";

const loading = new WeakMap();

/** Plays one stream at its context's sample rate. Make a new one for the next. */
export class Player {
  /** Called as samples are played. */
  onprogress = () => {};
  #context;
  #node;
  #push;
  #pushed = 0;
  #played = 0;
  #stopped = false;

  static async create(context) {
    if (!loading.has(context)) {
      loading.set(context, context.audioWorklet?.addModule(new URL("player-worklet.js", import.meta.url)));
    }
    await loading.get(context);
    return new Player(context);
  }

  constructor(context) {
    this.#context = context;
    if (context.audioWorklet) {
      this.#node = new AudioWorkletNode(context, "streamtts-player", { numberOfInputs: 0, outputChannelCount: [1] });
      this.#node.port.onmessage = ({ data }) => this.#advance(data);
      this.#push = (samples) => this.#node.port.postMessage(samples);
    } else {
      // Browsers keep worklets from pages that come over plain HTTP from another machine.
      const queue = new SampleQueue();
      this.#node = context.createScriptProcessor(2048, 0, 1);
      this.#node.onaudioprocess = ({ outputBuffer }) => {
        if (queue.render(outputBuffer.getChannelData(0))) this.#advance(queue.played);
      };
      this.#push = (samples) => samples && queue.push(samples);
    }
    this.#node.connect(context.destination);
  }

  /** Queues an Int16Array to play straight after the last. */
  push(samples) {
    this.#pushed += samples.length;
    this.#push(samples);
  }

  get playedSeconds() {
    return this.#played / this.#context.sampleRate;
  }

  /** Whether everything pushed so far has been played. */
  get drained() {
    return this.#played === this.#pushed;
  }

  /** Silent from the next block of samples on, whatever is queued. */
  stop() {
    this.#stopped = true;
    this.#node.disconnect();
    this.#push(null);
  }

  #advance(played) {
    if (this.#stopped) return;
    this.#played = played;
    this.onprogress();
  }
}
