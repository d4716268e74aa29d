"""Decoding and resampling against a formula, and features against transformers."""

import numpy as np
import pytest

from tests.text.driver import DriverError
from tools.media.samples import SPEECH_RATE, ffmpeg, read_samples, write_samples, write_speech


def chord(rate):
    time = np.arange(rate) / rate
    return 0.3 * np.sin(2 * np.pi * 440 * time) + 0.2 * np.sin(2 * np.pi * 2500 * time)


@pytest.fixture
def samples_of(media_driver):
    return lambda path: np.frombuffer(media_driver("samples", path), np.float32)


@pytest.mark.parametrize(
    ("rate", "channels", "codec", "ending"),
    [
        (8000, 1, "pcm_u8", "wav"),
        (8000, 1, "pcm_mulaw", "wav"),
        (11025, 1, "pcm_s16be", "aiff"),
        (16000, 1, "pcm_s16le", "wav"),
        (22050, 2, "pcm_f32le", "wav"),
        (44100, 2, "flac", "flac"),
        (48000, 6, "pcm_s24le", "wav"),
        (48000, 2, "alac", "m4a"),
        (192000, 1, "pcm_s32le", "wav"),
    ],
)
def test_any_rate_depth_and_channels(rate, channels, codec, ending, samples_of, tmp_path):
    source = write_samples(tmp_path / "source.wav", chord(rate), rate)
    copies = "|".join(f"c{index}=c0" for index in range(channels))
    ffmpeg(
        "-i", source, "-af", f"pan={channels}c|{copies}", "-c:a", codec, tmp_path / f"a.{ending}"
    )
    samples = samples_of((tmp_path / f"a.{ending}").rename(tmp_path / "misnamed.MP3"))
    assert len(samples) == SPEECH_RATE
    tolerance = 0.02 if rate == 8000 else 2e-4
    assert np.abs(samples - chord(SPEECH_RATE))[400:-400].max() < tolerance


def test_a_tone_above_the_new_rate_does_not_fold_back(samples_of, tmp_path):
    tone = 0.5 * np.sin(2 * np.pi * 10000 * np.arange(48000) / 48000)
    assert np.abs(samples_of(write_samples(tmp_path / "a.wav", tone, 48000))[400:-400]).max() < 1e-4


@pytest.mark.parametrize("ending", ["wav", "flac", "m4a"])
def test_a_file_that_is_cut_short_is_refused(ending, samples_of, tmp_path):
    path = tmp_path / f"a.{ending}"
    ffmpeg("-i", write_samples(tmp_path / "source.wav", chord(SPEECH_RATE)), path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(DriverError, match="damaged"):
        samples_of(path)


@pytest.mark.parametrize("length", [300, 8000, 16001, 40159])
def test_features_are_the_reference_s(length, media_driver, tmp_path):
    import transformers

    speech = read_samples(
        write_speech(tmp_path / "speech.wav", "Raise the mainsail, and steer north.")
    )
    path = write_samples(tmp_path / "a.wav", speech[:length])
    whisper = transformers.WhisperFeatureExtractor()(speech[:length], sampling_rate=SPEECH_RATE)
    qwen = transformers.Qwen3ASRFeatureExtractor()(
        speech[:length], sampling_rate=SPEECH_RATE, padding=True, return_attention_mask=True
    )
    for expected, least in [
        (whisper.input_features[0].T, 30 * SPEECH_RATE),
        (qwen.input_features[0].T[: qwen.attention_mask.sum()].numpy(), 8000),
    ]:
        bands = expected.shape[1]
        features = np.frombuffer(media_driver("features", path, bands, least), np.float32)
        np.testing.assert_allclose(features.reshape(-1, bands), expected, atol=2e-4)
