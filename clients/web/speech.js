import { NO_ANSWER, PATIENCE_MS, setState } from "./status.js";
import { Transcript } from "./transcript.js";
import { Waveform } from "./waveform.js";

const $ = (id) => document.getElementById(id);
// -50 dBFS, below which the server too counts audio as silence.
const SILENCE_PEAK = 98;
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
  #firstSound = null; // its place among the samples, and Infinity once it has been played
  #soundCameMs = 0;
  #hasNewText = false;
  #answersOwed = 1; // `started`, then one for each flush and for the end
  #watchdog;
  #ending = null;
  #stopped = false;

  /** `onerror` gets the error, and a function that takes the unspoken text back out of the transcript. */
  constructor(turn, player, sampleRate, onerror) {
    this.sampleRate = sampleRate;
    this.#turn = turn;
    this.#player = player;
    player.onprogress = () => this.#advance();
    waveform.clear();
    for (const id of ["first-audio", "first-sound", "rtf", "duration"]) $(id).textContent = "–";
    $("download").disabled = true;
    this.#watch();
    this.#listen(onerror);
  }

  send(text) {
    if (!text) return;
    this.#firstTextMs ??= performance.now();
    this.#transcript.append(text);
    this.#turn.send(text);
    const wasOwed = this.#isOwed;
    this.#hasNewText ||= Boolean(text.trim());
    if (!wasOwed) this.#watch();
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
        this.#hasNewText &&= event.type === "started";
        this.#watch();
      }
    } catch (error) {
      this.#ending = "error"; // The audio that came before it plays on.
      this.accepting = false;
      if (!this.#stopped) onerror(error, () => this.#transcript.takeUntimed());
    }
    this.accepting = false;
    clearTimeout(this.#watchdog);
    if (!this.#stopped) this.#advance();
  }

  get #isOwed() {
    return this.#answersOwed > 0 || this.#hasNewText;
  }

  #owe() {
    const wasOwed = this.#isOwed;
    this.#answersOwed++;
    if (!wasOwed && !this.#ending && !this.#stopped) this.#watch();
  }

  /** Shows that the turn is alive, and starts the wait for the server's next answer afresh. */
  #watch() {
    clearTimeout(this.#watchdog);
    this.stalled = false;
    setState("speaking", this.#samples ? "Speaking" : "Waiting for audio");
    if (!this.#isOwed) return;
    // The server holds back half a sentence while the listener still has audio.
    const unplayedMs = this.#answersOwed ? 0 : (this.#samples / this.sampleRate - this.#player.playedSeconds) * 1000;
    this.#watchdog = setTimeout(() => {
      this.stalled = true;
      setState("error", NO_ANSWER);
    }, PATIENCE_MS + unplayedMs);
  }

  #play(samples) {
    this.#player.push(samples);
    const elapsedMs = performance.now() - this.#firstTextMs;
    if (!this.chunks.length) $("first-audio").textContent = `${Math.round(elapsedMs)} ms`;
    const loud = this.#firstSound === null ? samples.findIndex((sample) => Math.abs(sample) >= SILENCE_PEAK) : -1;
    if (loud >= 0) [this.#firstSound, this.#soundCameMs] = [this.#samples + loud, elapsedMs];
    this.chunks.push(samples);
    this.#samples += samples.length;
    const seconds = this.#samples / this.sampleRate;
    $("rtf").textContent = (elapsedMs / 1000 / seconds).toFixed(2);
    $("duration").textContent = `${seconds.toFixed(1)} s`;
    $("download").disabled = false;
    waveform.push(samples, this.sampleRate);
  }

  #advance() {
    const pastSoundS = this.#player.playedSeconds - (this.#firstSound ?? Infinity) / this.sampleRate;
    if (pastSoundS > 0) {
      // The player counts a block as played when it starts, which could put a sound before its own arrival.
      const soundMs = Math.max(this.#soundCameMs, performance.now() - pastSoundS * 1000 - this.#firstTextMs);
      $("first-sound").textContent = `${Math.round(soundMs)} ms`;
      this.#firstSound = Infinity;
    }
    this.#transcript.advance(this.#player.playedSeconds);
    waveform.advance(this.#player.playedSeconds);
    if (!this.#ending || !this.#player.drained) return;
    // The player stays connected until the next turn, so that its last block is heard.
    this.#rest();
    if (this.#ending === "error" && document.body.dataset.state === "error") return;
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
