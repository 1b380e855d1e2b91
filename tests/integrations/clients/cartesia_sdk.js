// Takes the arguments that harness.py describes. Each client is given the server's URL as it is made.
const { writeFileSync } = require("node:fs");
const { Cartesia } = require("@cartesia/cartesia-js");

const [baseURL, apiKey, folder, ...texts] = process.argv.slice(2);
const RATE = 16000;
const request = {
  model_id: "sonic-3",
  voice: { mode: "id", id: "f786b574-daa5-4673-aa0c-cbe3e8534c02" },
  output_format: { container: "raw", encoding: "pcm_s16le", sample_rate: RATE },
};

/** As a Sun audio file, whose header is six numbers and whose samples are big-endian. */
function savePcm(name, chunks) {
  const pcm = Buffer.concat(chunks).swap16();
  const header = Buffer.from(new Uint32Array([0x2e736e64, 24, pcm.length, 3, RATE, 1]).buffer).swap32();
  writeFileSync(`${folder}/${name}.au`, Buffer.concat([header, pcm]));
}

async function main() {
  const backend = new Cartesia({ baseURL, apiKey });
  const { token } = await backend.accessToken.create({ grants: { tts: true }, expires_in: 600 });
  const client = new Cartesia({ baseURL, token });

  const socket = await client.tts.websocket();
  const interrupted = socket.context(request);
  await interrupted.push({ transcript: "This reply never " });
  await interrupted.cancel();
  const context = socket.context({ ...request, add_timestamps: true });
  for (const transcript of texts[0].match(/.{1,4}/g)) await context.push({ transcript });
  await context.no_more_inputs();
  const audio = [];
  const words = [];
  for await (const event of context.receive()) {
    if (event.type === "chunk") audio.push(event.audio);
    if (event.type === "timestamps") words.push(...event.word_timestamps.words);
  }
  socket.close();
  savePcm(0, audio);

  const streamed = [];
  for await (const event of await client.tts.generateSSE({ ...request, transcript: texts[1] })) {
    if (event.type === "chunk") streamed.push(Buffer.from(event.data, "base64"));
  }
  savePcm(1, streamed);

  const output_format = { container: "mp3", sample_rate: 44100, bit_rate: 128000 };
  const file = await client.tts.generate({ ...request, transcript: texts[2], output_format });
  writeFileSync(`${folder}/2.mp3`, Buffer.from(await file.arrayBuffer()));

  const voices = [];
  for await (const voice of client.voices.list({ limit: 2 })) voices.push(voice.id);
  const refusal = await client.accessToken.create({}).catch((error) => error.status);
  writeFileSync(`${folder}/report.json`, JSON.stringify({ words, voices, refusal }));
}

main();
