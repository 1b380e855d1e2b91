// A streamtts client for browsers. It imports nothing, so this one file can be copied into another project.

const SAMPLE_BYTES = { pcm_s16le: 2, pcm_f32le: 4, mulaw: 1, alaw: 1 };
const MAX_TEXT_CHARS = 8192;
const CONNECT_TIMEOUT_MS = 30_000;
const REQUEST_TIMEOUT_MS = 120_000;

/** `code` is the protocol's error code, or "connection". */
export class TTSError extends Error {
  constructor(code, message) {
    super(message);
    this.name = "TTSError";
    this.code = code;
  }
}

/** Connects to the server at `url`, such as "http://127.0.0.1:8000". Resolves to a Client. */
export async function connect(url, { apiKey = "" } = {}) {
  const root = String(url).replace(/^ws/, "http").replace(/(\/v1\/tts)?\/*$/, "");
  const voices = new Voices(root, apiKey);
  // A page cannot set a websocket's headers, so the key goes in the query.
  const query = apiKey ? `?${new URLSearchParams({ api_key: apiKey })}` : "";
  const socket = new WebSocket(`${root.replace(/^http/, "ws")}/v1/tts${query}`);
  socket.binaryType = "arraybuffer";
  let timer;
  const client = await new Promise((resolve, reject) => {
    socket.onmessage = ({ data }) => resolve(new Client(socket, JSON.parse(data), voices));
    socket.onclose = () => resolve(null);
    timer = setTimeout(() => {
      reject(new TTSError("connection", "the server is not answering"));
      socket.close();
    }, CONNECT_TIMEOUT_MS);
  }).finally(() => clearTimeout(timer));
  if (client) return client;
  await voices.list(); // Browsers hide why a handshake failed. This throws the cause, if HTTP has the same one.
  throw new TTSError("connection", "the server refused the connection");
}

class Client {
  #socket;
  #turns = new Map();
  #lastId = 0;

  constructor(socket, info, voices) {
    this.info = info;
    this.voices = voices;
    this.#socket = socket;
    socket.onmessage = ({ data }) => this.#receive(data);
    socket.onclose = () => {
      for (const turn of this.#turns.values()) turn._finish(lost());
      this.#turns.clear();
    };
  }

  get open() {
    return this.#socket.readyState === WebSocket.OPEN;
  }

  /** Opens a turn. `options` are the fields of the protocol's `start`. */
  start(options = {}) {
    if (!this.open) throw lost();
    const id = ++this.#lastId;
    const room = Math.floor(((this.info.limits.message_bytes ?? Infinity) - 64) / 6); // an escape takes six bytes
    const send = (message) => this.open && this.#socket.send(JSON.stringify({ ...message, id }));
    const turn = new Turn(send, Math.max(2, Math.min(MAX_TEXT_CHARS, room)));
    this.#turns.set(id, turn);
    send({ ...options, type: "start" });
    return turn;
  }

  /** Opens a turn with the whole of its text. */
  speak(text, options = {}) {
    const turn = this.start(options);
    turn.send(text);
    turn.end();
    return turn;
  }

  close() {
    this.#socket.close();
  }

  #receive(data) {
    if (data instanceof ArrayBuffer) {
      const turn = this.#turns.get(new DataView(data).getUint32(0, true));
      turn?._receive({ type: "audio", bytes: new Uint8Array(data, 4) });
      return;
    }
    const message = JSON.parse(data);
    // A refused message means that part of a turn was lost. With no id, it could be any of them.
    const ids = message.type === "rejected" && message.id == null ? [...this.#turns.keys()] : [message.id];
    for (const id of ids) {
      this.#turns.get(id)?._receive(message);
      if (["done", "error", "rejected"].includes(message.type)) this.#turns.delete(id);
    }
  }
}

/** Iterate over it with `for await` for the server's messages; audio comes as {type: "audio", data: ArrayBuffer}. */
class Turn {
  #send;
  #maxChars;
  #events = [];
  #wake = () => {};
  #over = false;
  #error = null;
  #sampleBytes = 2;
  #stray = new Uint8Array();

  constructor(send, maxChars) {
    this.#send = (message) => this.#over || send(message);
    this.#maxChars = maxChars;
  }

  /** Appends text of any length, exactly as given. */
  send(text) {
    for (let start = 0, end; start < text.length; start = end) {
      end = start + this.#maxChars;
      if (text.codePointAt(end - 1) > 0xffff) end -= 1; // Half a surrogate pair is not valid text.
      this.#send({ type: "text", text: text.slice(start, end) });
    }
  }

  flush() {
    this.#send({ type: "flush" });
  }

  end() {
    this.#send({ type: "end" });
  }

  /** Stops the turn and discards its unread audio; iteration ends at once. */
  cancel() {
    this.#events = [];
    this.#send({ type: "cancel" });
    this._finish(null);
  }

  async *[Symbol.asyncIterator]() {
    try {
      while (this.#events.length || !this.#over) {
        if (this.#events.length) yield this.#events.shift();
        else await new Promise((resolve) => (this.#wake = resolve));
      }
      if (this.#error) throw this.#error;
    } finally {
      this.cancel();
    }
  }

  _finish(error) {
    if (this.#over) return;
    this.#over = true;
    this.#error = error;
    this.#wake();
  }

  _receive(message) {
    if (this.#over) return; // It was on its way when the turn was cancelled.
    if (message.type === "rejected") this.#send({ type: "cancel" });
    if (message.type === "rejected" || message.type === "error") {
      this._finish(new TTSError(message.code, message.message));
      return;
    }
    if (message.type === "started") this.#sampleBytes = SAMPLE_BYTES[message.encoding];
    this.#events.push(message.type === "audio" ? { type: "audio", data: this.#whole(message.bytes) } : message);
    if (message.type === "done") this._finish(null);
    this.#wake();
  }

  #whole(bytes) {
    const joined = new Uint8Array(this.#stray.length + bytes.length);
    joined.set(this.#stray);
    joined.set(bytes, this.#stray.length);
    const whole = joined.length - (joined.length % this.#sampleBytes);
    this.#stray = joined.slice(whole);
    return joined.buffer.slice(0, whole);
  }
}

class Voices {
  #url;
  #headers;

  constructor(root, apiKey) {
    this.#url = `${root}/v1/audio/voices`;
    this.#headers = apiKey ? { Authorization: `Bearer ${apiKey}` } : {};
  }

  /** Resolves to the voices' names; with `builtIn: false`, to those of the stored ones alone. */
  async list({ builtIn = true } = {}) {
    const { voices } = await (await this.#request("GET")).json();
    return voices.filter((voice) => builtIn || !voice.built_in).map((voice) => voice.name);
  }

  /** Stores or replaces a voice. `audio` is a Blob; `text` is what it says. Resolves to warnings about the clip. */
  async add(name, audio, text = "") {
    const form = new FormData();
    form.set("name", name);
    form.set("text", text);
    form.set("audio", audio, "clip");
    return (await (await this.#request("POST", "", form)).json()).warnings ?? [];
  }

  async delete(name) {
    await this.#request("DELETE", `/${encodeURIComponent(name)}`);
  }

  async #request(method, path = "", body = undefined) {
    const headers = this.#headers;
    // A header cannot carry such a key, and `fetch` would fail just as it does with no server.
    if (/[^ -~]/.test(headers.Authorization ?? "")) throw new TTSError("unauthorized", "the API key must be ASCII");
    const signal = AbortSignal.timeout(REQUEST_TIMEOUT_MS);
    const response = await fetch(this.#url + path, { method, body, headers, signal }).catch(() => {
      throw new TTSError("connection", signal.aborted ? "the server is not answering" : "cannot reach the server");
    });
    if (response.ok) return response;
    const { error } = await response.json().catch(() => ({}));
    const code = response.status === 401 ? "unauthorized" : (error?.code ?? "internal");
    throw new TTSError(code, error?.message ?? `the server answered HTTP ${response.status}`);
  }
}

function lost() {
  return new TTSError("connection", "the connection to the server was lost");
}
