// "As you type": follows a text box, and has each new word spoken once, when it is whole.

const PAUSE_MS = 700;
// A shorter pause may come in the middle of a word.
const LONG_PAUSE_MS = 2500;
const IDLE_MS = 10_000;

const SENT = "\0";
const WORD = /[^\0\s。！？]*[^\0\s]\s*/gu;
// In scripts that are written without spaces, a run of letters is a whole clause.
const LETTER = /(?![\p{sc=Han}\p{sc=Hiragana}\p{sc=Katakana}\p{sc=Thai}])[\p{L}\p{M}\p{N}'’]/u;
const STOP = /\p{Terminal_Punctuation}[\s"'”’)]*$/u;

export class Typist {
  #box;
  #begin;
  #seen = "";
  #unsent = ""; // the box's text, with SENT in place of each character that is not to be sent
  #editFrom = Infinity;
  #timers = [];
  #speech = null;
  #queue = [];

  /** `begin()` resolves to a new Speech, or to null. */
  constructor(box, begin) {
    this.#box = box;
    this.#begin = begin;
    box.addEventListener("beforeinput", () => (this.#editFrom = box.selectionStart));
  }

  /** Counts the box's text as sent. */
  skip() {
    this.#seen = this.#box.value;
    this.#unsent = SENT.repeat(this.#seen.length);
    this.#timers.forEach(clearTimeout);
  }

  /** Also drops the words that wait for a turn. */
  stop() {
    this.skip();
    this.#queue = [];
  }

  /** Takes in an `input` event. */
  notice({ inputType = "", isComposing }) {
    this.#track(inputType.startsWith("history"));
    this.#timers.forEach(clearTimeout);
    if (isComposing) return;
    const caret = this.#box.selectionEnd;
    const typed = this.#seen.slice(0, caret);
    this.#sendWords(caret); // Even after its space, the word at the caret may yet be corrected.
    this.#timers = [
      setTimeout(() => (STOP.test(typed) ? this.#flush() : /\s$/.test(typed) && this.#sendWords()), PAUSE_MS),
      setTimeout(() => STOP.test(typed) || this.#flush(), LONG_PAUSE_MS),
      setTimeout(() => this.end(), IDLE_MS),
    ];
  }

  /** Has all of the box spoken, as if it had just been typed. */
  retype() {
    this.#unsent = this.#seen = this.#box.value;
    this.#flush();
    this.#timers.push(setTimeout(() => this.end(), IDLE_MS));
  }

  /** Sends what is left and ends the turn. The next word starts another. */
  end() {
    this.#sendWords();
    this.skip();
    this.#enqueue(() => this.#speech?.accepting && this.#speech.end());
  }

  /** Repeats the box's last edit on `#unsent`. What an undo brings back is not new. */
  #track(undone) {
    const [before, after] = [this.#seen, this.#box.value];
    // The two texts alone cannot tell that an "H" typed over "Hello" is new, but the selection can.
    const shorter = Math.min(before.length, after.length);
    const maxTail = Math.min(shorter, after.length - this.#box.selectionEnd);
    let [head, tail] = [0, 0];
    while (tail < maxTail && before.at(-1 - tail) === after.at(-1 - tail)) tail++;
    while (head < Math.min(shorter - tail, this.#editFrom) && before[head] === after[head]) head++;
    // Letters that are added to a word make a new word of it.
    const isLetter = (at) => LETTER.test(after[at] ?? "");
    if (head < after.length - tail && isLetter(head) && isLetter(head - 1) && this.#unsent[head - 1] === SENT) {
      while (isLetter(head - 1)) head--;
      while (isLetter(after.length - tail)) tail--;
    }
    const added = after.slice(head, after.length - tail);
    const kept = [this.#unsent.slice(0, head), this.#unsent.slice(before.length - tail)];
    this.#unsent = kept.join(undone ? SENT.repeat(added.length) : added);
    this.#seen = after;
    this.#editFrom = Infinity;
  }

  /** Sends the new words, but for one that the position `held` is in or just after. */
  #sendWords(held = -1) {
    let text = "";
    this.#unsent = this.#unsent.replace(WORD, (word, at) => {
      if (at < held && held <= at + word.length) return word;
      text += /[\s。！？]$/u.test(word) ? word : `${word} `;
      return SENT.repeat(word.length);
    });
    if (text) this.#enqueue(() => this.#send(text));
  }

  #flush() {
    this.#sendWords();
    this.#enqueue(() => this.#speech?.accepting && this.#speech.flush());
  }

  async #send(text) {
    const queue = this.#queue;
    if (!this.#speech?.accepting) {
      await this.#speech?.silent; // A new turn would cut the last one off.
      if (queue !== this.#queue) return;
      this.#speech = await this.#begin();
    }
    if (this.#speech) this.#speech.send(text);
    else queue.length = 0;
  }

  /** Runs the steps one at a time, since a step may have to wait for its turn to begin. */
  async #enqueue(step) {
    const queue = this.#queue;
    if (queue.push(step) > 1) return;
    for (; queue.length && queue === this.#queue; queue.shift()) await queue[0]();
  }
}
