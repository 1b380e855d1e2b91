/** A mono WAV file, with true sizes, from Int16Arrays. */
export function wavBlob(chunks, sampleRate) {
  const size = chunks.reduce((sum, chunk) => sum + chunk.byteLength, 0);
  const u16 = (...values) => new Uint16Array(values);
  const u32 = (...values) => new Uint32Array(values);
  const format = [u16(1, 1), u32(sampleRate, 2 * sampleRate), u16(2, 16)];
  return new Blob(["RIFF", u32(36 + size), "WAVE", "fmt ", u32(16), ...format, "data", u32(size), ...chunks], {
    type: "audio/wav",
  });
}
