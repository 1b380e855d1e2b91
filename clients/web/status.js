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
const notice = document.getElementById("notice");

export function setState(state, message) {
  if (status.textContent === message && document.body.dataset.state === state) return;
  document.body.dataset.state = state;
  status.textContent = message;
  problem.hidden = true;
  if (state === "error") status.scrollIntoView({ block: "nearest" });
}

/** Reports the server for as long as it leaves `answer` unsettled past our patience. */
export async function patiently(answer) {
  const before = [document.body.dataset.state, status.textContent];
  const timer = setTimeout(() => setState("error", NO_ANSWER), PATIENCE_MS);
  try {
    return await answer;
  } finally {
    clearTimeout(timer);
    if (status.textContent === NO_ANSWER) setState(...(before[0] === "error" ? ["idle", "Ready"] : before));
  }
}

/** Tells of something that the page did by itself. It stays in view, whatever the state, until `clearNotes`. */
export function notify(message, field) {
  noteAt(field, notice, message);
}

/** The user has moved on, so what was said of their last action no longer holds. */
export function clearNotes() {
  notice.hidden = problem.hidden = true;
  document.querySelector("#clone-form [role=status]").textContent = "";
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
