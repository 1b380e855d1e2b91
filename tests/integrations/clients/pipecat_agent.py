import asyncio

from harness import CARTESIA_VOICE, ELEVENLABS_VOICE, KEY, TEXTS, URL, WS_URL, report, save_pcm, tokens

# isort: split
import aiohttp
from pipecat.frames import frames
from pipecat.pipeline.pipeline import Pipeline
from pipecat.pipeline.worker import PipelineParams, PipelineWorker
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.aggregators.llm_response_universal import LLMAssistantAggregator
from pipecat.services.cartesia.tts import CartesiaTTSService
from pipecat.services.elevenlabs.tts import ElevenLabsHttpTTSService, ElevenLabsTTSService
from pipecat.services.openai.tts import OpenAITTSService
from pipecat.transports.base_output import BaseOutputTransport
from pipecat.transports.base_transport import TransportParams
from pipecat.workers.runner import WorkerRunner

# Pipecat drops a turn after 3 s of nothing, which a loaded test machine can take.
PATIENT = {"stop_frame_timeout_s": 120}


class Speaker(BaseOutputTransport):
    """Plays in real time, as a call does."""

    def __init__(self):
        super().__init__(TransportParams(audio_out_enabled=True, audio_out_end_silence_secs=0))
        self.played = bytearray()
        self.words = asyncio.Queue()

    async def start(self, frame):
        await super().start(frame)
        await self.set_transport_ready(frame)

    async def write_audio_frame(self, frame):
        self.played += frame.audio
        await asyncio.sleep(frame.num_frames / frame.sample_rate)
        return True

    async def push_frame(self, frame, *direction):
        await super().push_frame(frame, *direction)
        if isinstance(frame, frames.TTSTextFrame):
            self.words.put_nowait(frame.text)


async def converse(name, tts, rate, reply, interrupted=""):
    """Speaks `reply`, after a turn that the caller cuts into at its third word. Returns what the agent recorded."""
    speaker, context = Speaker(), LLMContext()
    aggregator = LLMAssistantAggregator(context)
    worker = PipelineWorker(
        Pipeline([tts, speaker, aggregator]), params=PipelineParams(audio_out_sample_rate=rate), enable_rtvi=False
    )
    started, turn_ends, errors = asyncio.Event(), asyncio.Queue(), []
    worker.add_event_handler("on_pipeline_started", lambda *_: started.set())
    worker.add_event_handler("on_pipeline_error", lambda _, frame: errors.append(frame.error))
    aggregator.add_event_handler("on_assistant_turn_stopped", lambda *_: turn_ends.put_nowait(None))

    async def say(text):
        words = map(frames.LLMTextFrame, tokens(text))
        await worker.queue_frames([frames.LLMFullResponseStartFrame(), *words, frames.LLMFullResponseEndFrame()])

    async def talk():
        await started.wait()
        if interrupted:
            await say(interrupted)
            for _ in range(3):
                await speaker.words.get()
            await worker.queue_frame(frames.InterruptionFrame())
            await turn_ends.get()
            speaker.played.clear()
        await say(reply)
        await turn_ends.get()
        await worker.queue_frame(frames.EndFrame())

    runner = WorkerRunner()
    await runner.add_workers(worker)
    await asyncio.gather(runner.run(), talk())
    assert not errors, errors
    save_pcm(name, speaker.played, rate)
    return [message["content"] for message in context.get_messages()]


async def main():
    openai = OpenAITTSService(base_url=f"{URL}/v1", api_key=KEY, **PATIENT)
    settings = CartesiaTTSService.Settings(voice=CARTESIA_VOICE)
    cartesia = CartesiaTTSService(url=f"{WS_URL}/tts/websocket", api_key=KEY, settings=settings, **PATIENT)
    settings = ElevenLabsTTSService.Settings(voice=ELEVENLABS_VOICE)
    elevenlabs = ElevenLabsTTSService(url=WS_URL, api_key=KEY, settings=settings, **PATIENT)
    async with aiohttp.ClientSession() as session:
        settings = ElevenLabsHttpTTSService.Settings(voice=ELEVENLABS_VOICE)
        http = ElevenLabsHttpTTSService(
            base_url=URL, api_key=KEY, settings=settings, aiohttp_session=session, **PATIENT
        )
        report(
            openai=await converse(0, openai, 24000, TEXTS[0]),
            elevenlabs_http=await converse(1, http, 48000, TEXTS[1]),
            cartesia=await converse(2, cartesia, 16000, TEXTS[2], interrupted=TEXTS[4]),
            elevenlabs=await converse(3, elevenlabs, 8000, TEXTS[3], interrupted=TEXTS[4]),
        )


asyncio.run(main())
