import { NO_ANSWER, PATIENCE_MS, setState } from "./status.js";
import { Transcript } from "./transcript.js";
import { Waveform } from "./waveform.js";

const $ = (id) => document.getElementById(id);
const waveform = new Waveform($("waveform"));

/** One turn as the page shows it: played, drawn, highlighted and timed. */
export class Speech {
  accepting = true;
  stalled = false;
  chunks = [];
  #fallSilent;
  /** Resolves once nothing more of it will be heard. */
  silent = new Promise((resolve) => (this.#fallSilent = resolve));
  #turn;
  #player;
  #transcript = new Transcript($("transcript"));
  #firstTextMs = null;
  #samples = 0;
  #answersOwed = 1; // `started`, then one for each flush and for the end
  #watchdog;
  #ending = null;
  #stopped = false;

  constructor(turn, player, sampleRate, onerror) {
    this.sampleRate = sampleRate;
    this.#turn = turn;
    this.#player = player;
    player.onprogress = () => this.#advance();
    waveform.clear();
    for (const id of ["first-audio", "rtf", "duration"]) $(id).textContent = "–";
    $("download").disabled = true;
    this.#watch();
    this.#listen(onerror);
  }

  send(text) {
    if (!text) return;
    this.#firstTextMs ??= performance.now();
    this.#transcript.append(text);
    this.#turn.send(text);
  }

  flush() {
    this.#turn.flush();
    this.#owe();
  }

  end() {
    this.accepting = false;
    this.#turn.end();
    this.#owe();
  }

  stop() {
    if (this.#stopped) return;
    this.#stopped = true;
    this.#player.stop();
    this.#turn.cancel();
    this.#rest();
    setState("idle", "Stopped");
  }

  async #listen(onerror) {
    try {
      for await (const event of this.#turn) {
        if (event.type === "audio") this.#play(new Int16Array(event.data));
        else if (event.type === "words") this.#transcript.time(event.words);
        else if (event.type === "started" || event.type === "flushed") this.#answersOwed--;
        else if (event.type === "done") this.#ending = event.reason;
        this.#watch();
      }
    } catch (error) {
      this.#ending = "error"; // The audio that came before it plays on.
      if (!this.#stopped) onerror(error);
    }
    this.accepting = false;
    clearTimeout(this.#watchdog);
    if (!this.#stopped) this.#advance();
  }

  #owe() {
    if (this.#answersOwed++ === 0 && !this.#ending && !this.#stopped) this.#watch();
  }

  /** Shows that the turn is alive, and starts the wait for the server's next answer afresh. */
  #watch() {
    clearTimeout(this.#watchdog);
    this.stalled = false;
    setState("speaking", this.#samples ? "Speaking" : "Waiting for audio");
    if (!this.#answersOwed) return;
    this.#watchdog = setTimeout(() => {
      this.stalled = true;
      setState("error", NO_ANSWER);
    }, PATIENCE_MS);
  }

  #play(samples) {
    this.#player.push(samples);
    const elapsedMs = performance.now() - this.#firstTextMs;
    if (!this.chunks.length) $("first-audio").textContent = `${Math.round(elapsedMs)} ms`;
    this.chunks.push(samples);
    this.#samples += samples.length;
    const seconds = this.#samples / this.sampleRate;
    $("rtf").textContent = (elapsedMs / 1000 / seconds).toFixed(2);
    $("duration").textContent = `${seconds.toFixed(1)} s`;
    $("download").disabled = false;
    waveform.push(samples, this.sampleRate);
  }

  #advance() {
    this.#transcript.advance(this.#player.playedSeconds);
    waveform.advance(this.#player.playedSeconds);
    if (!this.#ending || !this.#player.drained) return;
    // The player stays connected until the next turn, so that its last block is heard.
    this.#rest();
    if (this.#ending === "error") return;
    const finished = this.#ending === "length" ? "Finished, but the model was cut short" : "Finished";
    setState("idle", this.#samples ? finished : "Nothing to say");
  }

  #rest() {
    this.accepting = false;
    clearTimeout(this.#watchdog);
    this.#transcript.rest();
    this.#fallSilent();
  }
}
