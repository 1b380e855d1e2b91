// The demo page.

import { connect } from "./client.js";
import { setUpCloning } from "./cloning.js";
import { Player } from "./player.js";
import { Typist, streamTokens } from "./sources.js";
import { Transcript } from "./transcript.js";
import { wavBlob } from "./wav.js";
import { Waveform } from "./waveform.js";

const SERVER = new URL("..", import.meta.url);
const HINTS = {
  whole: "The text goes to the server in one piece.",
  tokens: "The text goes a few letters at a time, as from a language model. The figures include that wait.",
  typing: "Just type: each finished phrase is spoken. The figures include your typing.",
};

const $ = (id) => document.getElementById(id);
const controls = $("speak-form").elements;
const waveform = new Waveform($("waveform"));
const typist = new Typist(controls.text);
let apiKey = sessionStorage.getItem("streamtts-key") ?? "";
let client = null;
let context = null;
let speech = null;
let starting = null;

/** One turn as the page shows it: played, drawn, highlighted and timed. */
class Speech {
  accepting = true;
  chunks = [];
  #turn;
  #player;
  #transcript = new Transcript($("transcript"));
  #firstTextMs = null;
  #samples = 0;
  #done = null;
  #stopped = false;

  constructor(turn, player, sampleRate) {
    this.sampleRate = sampleRate;
    this.#turn = turn;
    this.#player = player;
    player.onprogress = () => this.#advance();
    waveform.clear();
    for (const id of ["first-audio", "rtf", "duration"]) $(id).textContent = "–";
    $("download").disabled = true;
    setState("speaking", "Speaking");
    this.#listen();
  }

  send(text) {
    if (!text) return;
    this.#firstTextMs ??= performance.now();
    this.#transcript.append(text);
    this.#turn.send(text);
  }

  flush() {
    this.#turn.flush();
  }

  end() {
    this.accepting = false;
    this.#turn.end();
  }

  stop(message = "Stopped") {
    if (this.#stopped) return;
    this.#stopped = true;
    this.accepting = false;
    this.#player.stop();
    this.#turn.cancel();
    this.#transcript.rest();
    setState("idle", message);
  }

  async #listen() {
    try {
      for await (const event of this.#turn) {
        if (event.type === "audio") this.#play(new Int16Array(event.data));
        else if (event.type === "words") this.#transcript.time(event.words);
        else if (event.type === "done") this.#done = event;
      }
      if (!this.#stopped) this.#advance();
    } catch (error) {
      this.stop();
      fail(error);
    }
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
    if (!this.#done || !this.#player.drained) return;
    this.accepting = false;
    this.#transcript.rest();
    // The player stays connected until the next turn, so that its last block is heard.
    const ending = this.#done.reason === "length" ? "Finished, but the model was cut short" : "Finished";
    setState("idle", this.#samples ? ending : "Nothing to say");
  }
}

function setState(state, message) {
  document.body.dataset.state = state;
  $("status").textContent = message;
}

function fail(error) {
  if (error.code !== "unauthorized") return setState("error", error.message);
  setState("error", apiKey ? "That API key is wrong" : "This server needs an API key");
  $("key-form").hidden = false;
  $("key").focus();
}

/** The server closes idle sockets, so every action connects again if it must. */
async function connected() {
  if (client?.open) return client;
  client = await connect(SERVER, { apiKey });
  const { model, sample_rate: sampleRate, features, voices } = client.info;
  $("model").textContent = `${model} · ${sampleRate / 1000} kHz`;
  $("key-form").hidden = true;
  $("cloning").hidden = !features.includes("reference");
  $("description-field").hidden = !features.includes("description");
  showVoices(voices, controls.voice.value);
  return client;
}

function showVoices(names, chosen) {
  controls.voice.replaceChildren(...names.map((name) => new Option(name, name)));
  controls.voice.value = names.includes(chosen) ? chosen : "default";
}

function stop() {
  starting = null;
  speech?.stop();
}

/** Starts a turn in place of any other. Resolves to null if it failed, or was stopped before it began. */
async function begin() {
  stop();
  const attempt = (starting = Symbol());
  try {
    const tts = await connected();
    const sampleRate = tts.info.sample_rate;
    // At the model's own rate the browser resamples one continuous stream, so chunks cannot click.
    if (context?.sampleRate !== sampleRate) {
      context?.close();
      context = new AudioContext({ sampleRate });
    }
    context.resume();
    const player = await Player.create(context);
    if (starting !== attempt) {
      player.stop();
      return null;
    }
    const { voice, speed, description } = controls;
    const turn = tts.start({ voice: voice.value, speed: speed.valueAsNumber, description: description.value.trim() });
    return (speech = new Speech(turn, player, sampleRate));
  } catch (error) {
    fail(error);
    return null;
  } finally {
    if (starting === attempt) starting = null;
  }
}

$("speak-form").onsubmit = async (event) => {
  event.preventDefault();
  const [text, mode] = [controls.text.value, controls.mode.value];
  if (!text.trim()) {
    controls.text.focus();
    return setState(document.body.dataset.state, "Type something first");
  }
  typist.skip();
  if (!(await begin())) return;
  if (mode === "tokens") return streamTokens(speech, text);
  speech.send(text);
  if (mode === "whole") return speech.end();
  speech.flush();
  typist.feed(speech);
};

controls.text.oninput = async (event) => {
  if (controls.mode.value !== "typing" || event.isComposing || !typist.notice() || starting) return;
  if (speech?.accepting || (await begin())) typist.feed(speech);
};
controls.text.addEventListener("compositionend", controls.text.oninput);

$("modes").onchange = () => {
  $("hint").textContent = HINTS[controls.mode.value];
  typist.skip();
  if (speech?.accepting) speech.end();
};

controls.speed.oninput = () => ($("speed-value").textContent = `${controls.speed.valueAsNumber.toFixed(1)}×`);

$("stop").onclick = stop;

document.onkeydown = (event) => {
  if (event.key === "Escape") stop();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    $("speak-form").requestSubmit();
  }
};

$("download").onclick = () => {
  const href = URL.createObjectURL(wavBlob(speech.chunks, speech.sampleRate));
  Object.assign(document.createElement("a"), { href, download: "speech.wav" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
};

$("key-form").onsubmit = async (event) => {
  event.preventDefault();
  apiKey = $("key").value.trim();
  if (!(await greet())) return;
  sessionStorage.setItem("streamtts-key", apiKey);
  controls.text.focus();
};

setUpCloning($("clone-form"), async (name, clip, text) => {
  const { voices } = await connected();
  const warnings = await voices.add(name, clip, text);
  showVoices(await voices.list(), name);
  return warnings;
});

async function greet() {
  const tts = await connected().catch(fail);
  if (tts && !speech) setState("idle", "Ready");
  return tts;
}

$("modes").onchange();
controls.speed.oninput();
greet();
