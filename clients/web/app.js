// The demo page: its controls, and the turns that they start.

import { TTSError } from "./client.js";
import { Player } from "./player.js";
import { connected, disconnect, fail, greet } from "./server.js";
import { Speech } from "./speech.js";
import { clearNotes, notify, patiently, setState, showError } from "./status.js";
import { Typist } from "./typist.js";
import { wavBlob } from "./wav.js";

const TOKEN_MS = 35;
const HINTS = {
  whole: "The text goes to the server in one piece.",
  tokens: "The text goes a few letters at a time, as from a language model. The figures include that wait.",
  typing: "Just type. Words leave the box as they are spoken, and Enter sends the rest. The figures include your typing.",
};

const $ = (id) => document.getElementById(id);
const controls = $("speak-form").elements;
const typist = new Typist(controls.text, () => begin(typingFailed));
let context = null;
let speech = null;
let starting = null;
let draft = ""; // the box's text, put aside for "As you type"

function stop() {
  starting = null;
  typist.stop();
  speech?.stop();
}

/** Starts a turn in place of any other. Resolves to null if it failed, or was stopped before it began. */
async function begin(onerror = fail) {
  speech?.stop();
  setState("speaking", "Waiting for audio");
  if (speech?.stalled) disconnect(); // The socket may be dead without having closed.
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
    const player = await patiently(Player.create(context)).catch(() => {
      context?.close(); // A context remembers that its worklet failed to load.
      context = null;
      throw new TTSError("connection", "cannot reach the server");
    });
    if (starting !== attempt) {
      player.stop();
      return null;
    }
    const description = tts.info.features.includes("description") ? controls.description.value.trim() : "";
    const turn = tts.start({ voice: controls.voice.value, speed: controls.speed.valueAsNumber, description });
    if (controls.mode.value !== "typing") $("transcript").replaceChildren();
    return (speech = new Speech(turn, player, sampleRate, onerror));
  } catch (error) {
    if (starting === attempt) fail(error);
    return null;
  }
}

/** A word that the model cannot read costs only that word. */
function typingFailed(error, unsaid) {
  const word = error.code === "unsupported_text" && error.message.match(/(['"])(.+)\1$/)?.[2];
  if (word) notify(`“${word}” was left out, as this model reads English only.`, controls.text);
  else fail(error);
  typist.takeBack(unsaid(), word);
}

/** Sends `text` a few characters at a time, as a language model would. */
async function streamTokens(speech, text) {
  for (const [token] of text.matchAll(/\s*(?:[\p{L}\p{N}]{1,5}|\S)/gu)) {
    if (!speech.accepting) return;
    speech.send(token);
    await new Promise((resolve) => setTimeout(resolve, TOKEN_MS));
  }
  speech.end();
}

$("speak-form").onsubmit = async (event) => {
  event.preventDefault();
  const [text, mode] = [controls.text.value, controls.mode.value];
  if (!text.trim()) {
    controls.text.focus();
    return showError("Type something first", controls.text);
  }
  if (mode === "typing") return typist.sendAll();
  clearNotes();
  stop();
  if (!(await begin())) return;
  if (mode === "tokens") return streamTokens(speech, text);
  speech.send(text);
  speech.end();
};

controls.text.oninput = (event) => controls.mode.value === "typing" && typist.notice(event);
controls.text.addEventListener("compositionend", controls.text.oninput);

// A turn keeps the options that it began with, so the words typed after a change need a new one.
for (const control of [$("modes"), controls.voice, controls.speed, controls.description]) {
  control.addEventListener("change", () => typist.end());
}

$("modes").onchange = () => {
  $("hint").textContent = HINTS[controls.mode.value];
  clearNotes();
  if (controls.mode.value === "typing") {
    [draft, controls.text.value] = [controls.text.value, ""];
    $("transcript").replaceChildren();
  } else if (!controls.text.value) {
    controls.text.value = draft;
  }
};

controls.speed.oninput = () => ($("speed-value").textContent = `${controls.speed.valueAsNumber.toFixed(2)}×`);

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

$("modes").onchange();
controls.speed.oninput();
greet();
