// The form that stores a voice from a file or the microphone.

import { explain, noteAt } from "./status.js";

const NAME = /^[a-z0-9][\w.-]{0,63}$/i;
const NAME_RULE = "Use up to 64 English letters, digits, dots or dashes, with no spaces, such as “my-voice”.";
const SCRIPT = "The quiet harbor wakes up slowly, and by nine the little boats are already out on the bright blue water.";

const megabytes = (bytes) => `${+(bytes / 1e6).toFixed(1)} MB`;

/** `add(name, clip, text)` stores the voice and resolves to warnings about the clip. `limits()` are the server's. */
export function setUpCloning(form, add, limits) {
  const { file, record, transcript, voiceName, save } = form.elements;
  const preview = form.querySelector("audio");
  const status = form.querySelector("[role=status]");
  let clip = null;
  let recorder = null;

  function say(text) {
    status.textContent = text;
    status.classList.remove("error");
    form.append(status);
  }

  function complain(field, text) {
    status.classList.add("error");
    noteAt(field, status, text);
  }

  function fieldAtFault({ code, message }) {
    if (message.includes("transcript")) return transcript;
    return { bad_reference: file, too_long: file, too_large: file, invalid_request: voiceName }[code] ?? save;
  }

  function choose(blob) {
    clip = blob;
    URL.revokeObjectURL(preview.src);
    if (blob) preview.src = URL.createObjectURL(blob);
    preview.hidden = !blob;
    say("");
  }

  async function startRecording() {
    if (!navigator.mediaDevices) throw new Error("it needs HTTPS or localhost");
    // Call processing changes how a voice sounds.
    const audio = { echoCancellation: false, noiseSuppression: false, autoGainControl: false };
    const stream = await navigator.mediaDevices.getUserMedia({ audio });
    const parts = [];
    const started = performance.now();
    recorder = new MediaRecorder(stream);
    recorder.ondataavailable = ({ data }) => {
      parts.push(data);
      record.textContent = `Stop recording (${Math.round((performance.now() - started) / 1000)} s)`;
    };
    recorder.onstop = () => {
      stream.getTracks().forEach((track) => track.stop());
      choose(new Blob(parts, { type: recorder.mimeType }));
      recorder = null;
      file.value = "";
      record.textContent = "Record";
      record.classList.remove("recording");
    };
    recorder.start(250);
    transcript.value ||= SCRIPT;
    record.textContent = "Stop recording";
    record.classList.add("recording");
    say("Read the transcript aloud.");
  }

  file.onchange = () => {
    choose(file.files[0]);
    if (transcript.value === SCRIPT) transcript.value = "";
  };

  let asking = false;
  record.onclick = async () => {
    if (recorder) return recorder.stop();
    if (asking) return;
    asking = true;
    await startRecording().catch((error) => complain(record, `Cannot use the microphone: ${error.message}`));
    asking = false;
  };

  form.onsubmit = async (event) => {
    event.preventDefault();
    const [name, maxBytes] = [voiceName.value.trim(), limits().upload_bytes];
    if (recorder) return complain(record, "Stop the recording first.");
    if (!clip) return complain(file, "Choose a file or record a clip first.");
    if (clip.size > maxBytes) {
      const sizes = `That file is ${megabytes(clip.size)}, and this server takes ${megabytes(maxBytes)}.`;
      return complain(file, `${sizes} About ten seconds of speech is enough.`);
    }
    if (!NAME.test(name)) return complain(voiceName, NAME_RULE);
    if (save.ariaDisabled) return;
    save.ariaDisabled = "true"; // `disabled` would drop the keyboard's focus.
    say("Listening to the clip…");
    try {
      const warnings = await add(name, clip, transcript.value);
      say([`Saved and selected “${name}”.`, ...warnings.map((warning) => `Note: ${warning}.`)].join(" "));
      status.scrollIntoView({ block: "nearest" });
    } catch (error) {
      complain(fieldAtFault(error), explain(error));
    }
    save.ariaDisabled = null;
  };
}
