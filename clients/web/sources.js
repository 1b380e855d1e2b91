// Ways to hand text to a turn bit by bit. `speech` has send(text), flush(), end() and `accepting`.

const TOKEN_MS = 35;
const PAUSE_MS = 700;
const IDLE_MS = 10_000;

/** Sends `text` a few characters at a time, as a language model would. */
export async function streamTokens(speech, text) {
  for (const [token] of text.matchAll(/\s*(?:[\p{L}\p{N}]{1,5}|\S)/gu)) {
    if (!speech.accepting) return;
    speech.send(token);
    await new Promise((resolve) => setTimeout(resolve, TOKEN_MS));
  }
  speech.end();
}

/** Follows a text box, and sends each word once it is finished. Edits to what was already sent are not spoken. */
export class Typist {
  #box;
  #seen = "";
  #sent = 0;
  #timers = [];

  constructor(box) {
    this.#box = box;
  }

  /** Counts the box's text as sent. */
  skip() {
    this.#seen = this.#box.value;
    this.#sent = this.#seen.length;
    this.#timers.forEach(clearTimeout);
  }

  /** Takes in an edit. Returns whether there is text to send. */
  notice() {
    const [before, after] = [this.#seen, this.#box.value];
    const tail = after.length - this.#box.selectionEnd; // An edit leaves the caret at its end.
    let head = 0;
    while (head < Math.min(before.length, after.length) - tail && before[head] === after[head]) head++;
    if (before.length - tail < this.#sent) this.#sent = Math.max(0, this.#sent + after.length - before.length);
    else this.#sent = Math.min(this.#sent, head);
    this.#seen = after;
    return after.slice(this.#sent).trim() !== "";
  }

  feed(speech) {
    const sendTo = (end) => {
      speech.send(this.#seen.slice(this.#sent, end));
      this.#sent = Math.max(this.#sent, end);
    };
    sendTo(this.#sent + (this.#seen.slice(this.#sent).match(/^[^]*[\s。！？]/u)?.[0].length ?? 0));
    this.#timers.forEach(clearTimeout);
    this.#timers = [
      setTimeout(() => {
        // A pause in the middle of a word must not cut it in two.
        if (!speech.accepting || !/\p{Terminal_Punctuation}[\s"'”’)]*$/u.test(this.#seen)) return;
        sendTo(this.#seen.length);
        speech.flush();
      }, PAUSE_MS),
      setTimeout(() => {
        if (!speech.accepting) return;
        sendTo(this.#seen.length);
        speech.end();
      }, IDLE_MS),
    ];
  }
}
