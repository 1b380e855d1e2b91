// "As you type": as in a chat, words leave the box as they are sent, so all that it holds is still to be said.

const PAUSE_MS = 700;
const IDLE_MS = 10_000;

// A word is whole once the next has begun, so that it can be corrected until then.
const BEFORE_LAST_WORD = /^[^]*[\s。！？](?=\S)/u;
// After a pause, a space or a stop will do. A stop after a digit may be the point in "$42.50".
const AT_REST = /^[^]*(?:\s|(?<!\p{N})\p{Sentence_Terminal}["'”’)]*$)/u;
const EVERYTHING = /^[^]*/;
const SENTENCE = /(?:\p{Sentence_Terminal}["'”’)]*|\n)\s*$/u;

export class Typist {
  #box;
  #begin;
  #timers = [];
  #speech = null;
  #steps = Promise.resolve();
  #stops = 0;

  /** `begin()` resolves to a new Speech, or to null. */
  constructor(box, begin) {
    this.#box = box;
    this.#begin = begin;
  }

  /** Takes in an `input` event. */
  notice({ inputType, isComposing }) {
    this.#timers.forEach(clearTimeout);
    if (isComposing) return;
    if (inputType === "insertLineBreak") return this.sendAll();
    this.#send(BEFORE_LAST_WORD);
    this.#timers = [setTimeout(() => this.#send(AT_REST, SENTENCE), PAUSE_MS), setTimeout(() => this.end(), IDLE_MS)];
  }

  sendAll() {
    this.#timers.forEach(clearTimeout);
    this.#send(EVERYTHING, EVERYTHING);
    this.#timers = [setTimeout(() => this.end(), IDLE_MS)];
  }

  /** Ends the turn once it has said what it was sent. The next word starts another. */
  end() {
    this.#timers.forEach(clearTimeout);
    this.#enqueue(() => this.#speech?.accepting && this.#speech.end());
  }

  /** Sends nothing more until the next keystroke. */
  stop() {
    this.#timers.forEach(clearTimeout);
    this.#stops++;
  }

  /** Puts back what a failed turn did not say. If that was for an `unreadable` word, the rest is sent again. */
  takeBack(text, unreadable) {
    const word = unreadable && text.split(/\s/).find((each) => each.includes(unreadable));
    const rest = (word ? text.replace(word, "") : text).trimStart();
    const [start, end] = [this.#box.selectionStart + rest.length, this.#box.selectionEnd + rest.length];
    this.#box.setRangeText(rest, 0, 0);
    this.#box.setSelectionRange(start, end);
    if (word) this.#send(AT_REST, SENTENCE);
  }

  /** Moves the start of the box that `whole` matches. If that matches `flushes`, it is spoken with no wait for more. */
  #send(whole, flushes) {
    const ready = () => {
      const upTo = whole === EVERYTHING ? undefined : this.#box.selectionStart;
      return this.#box.value.slice(0, upTo).match(whole)?.[0] ?? "";
    };
    this.#enqueue(async (isWanted) => {
      if (ready().trim() && !this.#speech?.accepting) {
        await this.#speech?.silent; // A new turn would cut the last one off.
        if (isWanted()) this.#speech = await this.#begin();
        if (!this.#speech) this.#stops++;
      }
      // Only a turn that is open takes words out of the box, so a failure loses none.
      const text = ready();
      if (!text || !isWanted() || !this.#speech?.accepting) return;
      this.#box.setRangeText("", 0, text.length, "preserve");
      this.#speech.send(/[\s。！？]$/u.test(text) ? text : `${text} `);
      if (flushes?.test(text)) this.#speech.flush();
    });
  }

  /** Runs the steps one at a time, since a step may have to wait for its turn to begin. */
  #enqueue(step) {
    const stops = this.#stops;
    const isWanted = () => stops === this.#stops;
    this.#steps = this.#steps.then(() => isWanted() && step(isWanted));
  }
}
