/** Shows a turn's text as it is sent, and marks its words as they are heard. It only ever makes text nodes. */
export class Transcript {
  #element;
  #untimed = new Text();
  #words = [];
  #heard = 0;

  constructor(element) {
    this.#element = element;
    element.append(this.#untimed);
  }

  append(text) {
    this.#untimed.appendData(text);
  }

  /** Removes the text that has no words yet, and returns it. */
  takeUntimed() {
    const text = this.#untimed.data;
    this.#untimed.data = " ";
    return text;
  }

  time(words) {
    const text = this.#untimed.data;
    let cursor = 0;
    for (const word of words) {
      const at = text.indexOf(word.text, cursor);
      if (at < 0) continue;
      const span = document.createElement("span");
      span.textContent = word.text;
      this.#untimed.before(text.slice(cursor, at), span);
      this.#words.push({ span, start: word.start });
      cursor = at + word.text.length;
    }
    this.#untimed.deleteData(0, cursor);
  }

  advance(seconds) {
    const before = this.#heard;
    while (this.#words[this.#heard]?.start < seconds) {
      this.rest();
      this.#words[this.#heard++].span.className = "heard current";
    }
    if (this.#heard === before) return;
    // Not scrollIntoView, which would move the whole page.
    this.#element.scrollTop = this.#words[this.#heard - 1].span.offsetTop - this.#element.clientHeight / 2;
  }

  rest() {
    this.#words[this.#heard - 1]?.span.classList.remove("current");
  }
}
