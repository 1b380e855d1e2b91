// Injected before the page's own scripts. It records every sample that reaches the speakers, and keeps the audio
// clock stopped until the test starts it, so that what is rendered does not depend on the machine's speed.

const RECORDER = `registerProcessor("tap", class extends AudioWorkletProcessor {
  process([[input]]) {
    this.port.postMessage(input ? input.slice() : new Float32Array(128));
    return true;
  }
})`;
const { connect } = AudioNode.prototype;
const { resume } = AudioContext.prototype;
const worklets = Object.getOwnPropertyDescriptor(BaseAudioContext.prototype, "audioWorklet").get;

window.tap = {
  samples: [],
  async start() {
    await this.ready;
    await resume.call(this.context);
  },
  /** Renders `count` samples more, then stops the clock. Resolves once all of them have been recorded. */
  async run(count) {
    const until = this.samples.length + count;
    await this.start();
    while (this.samples.length < until) await new Promise((resolve) => setTimeout(resolve, 10));
    await this.context.suspend();
  },
};

window.AudioContext = class extends AudioContext {
  constructor(options) {
    super(options);
    tap.context = this;
    tap.speakers = this.createGain();
    const module = URL.createObjectURL(new Blob([RECORDER], { type: "text/javascript" }));
    tap.ready = Promise.all([this.suspend(), worklets.call(this).addModule(module)]).then(() => {
      const recorder = new AudioWorkletNode(this, "tap", { channelCount: 1, channelCountMode: "explicit" });
      recorder.port.onmessage = ({ data }) => tap.samples.push(...data.map((sample) => sample * 32768));
      connect.call(tap.speakers, recorder);
      connect.call(recorder, this.destination);
    });
  }

  resume() {}
};

AudioNode.prototype.connect = function (target) {
  return connect.call(this, target instanceof AudioDestinationNode ? tap.speakers : target);
};
