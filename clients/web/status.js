// What the page says of its state and its errors, and where it says it.

/** A server that owes an answer for this long is reported, though it may yet give one. */
export const PATIENCE_MS = 5000;
export const NO_ANSWER = "The server is not answering";

const SENTENCES = {
  overloaded: "The server is busy. Try again in a moment.",
  unknown_voice: "That voice is not on the server any more.",
};

const status = document.getElementById("status");
const problem = document.getElementById("problem");

export function setState(state, message) {
  if (status.textContent === message && document.body.dataset.state === state) return;
  document.body.dataset.state = state;
  status.textContent = message;
  problem.hidden = true;
  if (state === "error") status.scrollIntoView({ block: "nearest" });
}

/** Shows an error in the status, and beside the field at fault if there is one. */
export function showError(message, field) {
  setState("error", message);
  if (field) noteAt(field, problem, message);
}

/** Moves `note` to just above a field, and brings both into view. */
export function noteAt(field, note, message) {
  note.textContent = message;
  note.hidden = false;
  (field.closest(".row") ?? field.closest("label") ?? field).before(note);
  note.scrollIntoView({ block: "center" });
}

/** An error as a sentence for people. The server's messages are for programmers, and name fields and config keys. */
export function explain({ code, message }) {
  const plain = message.replace(/ \((limits|timeouts)\.\w+\)|, as `\w+`|`/g, "").replace("reference clip", "clip");
  return SENTENCES[code] ?? plain.replace(/^./, (letter) => letter.toUpperCase());
}
