// The page's connection to its server, and the controls that follow from it: the key, the model and the voices.

import { connect } from "./client.js";
import { setUpCloning } from "./cloning.js";
import { clearNotes, explain, notify, patiently, setState, showError } from "./status.js";

const SERVER = new URL("..", import.meta.url);

const $ = (id) => document.getElementById(id);
const controls = $("speak-form").elements;
let apiKey = sessionStorage.getItem("streamtts-key") ?? "";
let client = null;
let stored = [];

/** The server closes idle sockets, so every action connects again if it must. */
export async function connected() {
  if (client?.open) return client;
  const opened = await patiently(connect(SERVER, { apiKey }));
  if (client?.open) opened.close(); // Another action connected meanwhile.
  else showModel((client = opened).info);
  return client;
}

export function disconnect() {
  client?.close();
}

export async function greet() {
  const tts = await connected().catch(fail);
  if (tts && document.body.dataset.state !== "speaking") setState("idle", "Ready");
  return tts;
}

export function fail(error) {
  if (error.code === "unauthorized") {
    $("key-form").hidden = false;
    if (!document.activeElement.matches("textarea, input:not([type])")) $("key").focus(); // not in mid-word
    return showError(apiKey ? "That API key is wrong" : "This server needs an API key", $("key"));
  }
  if (error.code === "unknown_voice") refreshVoices();
  const tooLong = error.message.includes("description") ? controls.description : controls.text;
  const fields = { unknown_voice: controls.voice, unsupported_text: controls.text, too_long: tooLong };
  showError(explain(error), fields[error.code]);
}

function showModel({ model, sample_rate: sampleRate, features, voices }) {
  $("model").textContent = `${model} · ${sampleRate / 1000} kHz`;
  $("key-form").hidden = true;
  $("cloning").hidden = !features.includes("reference");
  $("description-field").hidden = !features.includes("description");
  showVoices(voices);
  if (features.includes("reference")) refreshVoices();
}

function showVoices(names, chosen = controls.voice.value) {
  controls.voice.replaceChildren(...names.map((name) => new Option(name, name)));
  controls.voice.value = names.includes(chosen) ? chosen : "default";
  if (chosen && chosen !== controls.voice.value) {
    notify(`“${chosen}” is not on the server any more, so the voice is “default”.`, controls.voice);
  }
  offerRemoval();
}

function offerRemoval() {
  $("remove").hidden = !stored.includes(controls.voice.value);
}

/** Others may add and delete voices too. If the server is away, the next action will say so. */
async function refreshVoices(chosen) {
  try {
    const lists = await Promise.all([client.voices.list(), client.voices.list({ builtIn: false })]);
    stored = lists[1];
    showVoices(lists[0], chosen);
  } catch {}
}

controls.voice.addEventListener("change", () => {
  offerRemoval();
  clearNotes();
});
window.onfocus = () => refreshVoices();

$("remove").onclick = async () => {
  const name = controls.voice.value;
  if (!confirm(`Remove “${name}” from the server, for everyone who uses it?`)) return;
  clearNotes();
  try {
    await patiently(client.voices.delete(name));
  } catch (error) {
    if (error.code !== "unknown_voice") return showError(explain(error), controls.voice);
  }
  if (document.activeElement === $("remove")) controls.voice.focus(); // The button is about to be hidden.
  showVoices([...controls.voice.options].map(({ value }) => value).filter((each) => each !== name));
  await refreshVoices();
};

$("key-form").onsubmit = async (event) => {
  event.preventDefault();
  apiKey = $("key").value.replace(/^[\s“‘]+|[\s”’]+$/g, ""); // as pasted from a chat or a document
  if (!(await greet())) return;
  sessionStorage.setItem("streamtts-key", apiKey);
  controls.text.focus();
};

async function addVoice(name, clip, text) {
  const { voices } = await connected().catch((error) => {
    fail(error);
    throw error;
  });
  const warnings = await patiently(voices.add(name, clip, text));
  await refreshVoices(name);
  controls.voice.dispatchEvent(new Event("change"));
  if (document.body.dataset.state === "error") setState("idle", "Ready");
  return warnings;
}

setUpCloning($("clone-form"), addVoice, () => client.info.limits);
