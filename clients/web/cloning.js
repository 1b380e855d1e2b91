// The form that stores a voice from a file or the microphone.

const SCRIPT = "The quiet harbor wakes up slowly, and by nine the little boats are already out on the bright blue water.";

/** `add(name, clip, text)` stores the voice and resolves to warnings about the clip. */
export function setUpCloning(form, add) {
  const { file, record, transcript, voiceName, save } = form.elements;
  const preview = form.querySelector("audio");
  const status = form.querySelector("[role=status]");
  let clip = null;
  let recorder = null;

  function say(text, failed = false) {
    status.textContent = text;
    status.classList.toggle("error", failed);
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
    await startRecording().catch((error) => say(`Cannot use the microphone: ${error.message}`, true));
    asking = false;
  };

  form.onsubmit = async (event) => {
    event.preventDefault();
    if (recorder) return say("Stop the recording first.", true);
    if (!clip) return say("Choose a file or record a clip first.", true);
    save.disabled = true;
    say("Listening to the clip…");
    try {
      const name = voiceName.value.trim();
      const warnings = await add(name, clip, transcript.value);
      say([`Saved and selected “${name}”.`, ...warnings.map((warning) => `Note: ${warning}.`)].join(" "));
    } catch (error) {
      say(error.message, true);
    }
    save.disabled = false;
  };
}
