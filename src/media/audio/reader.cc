#include "media/audio/reader.h"

#include <fcntl.h>
#include <soxr.h>

#include <cmath>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "media/program.h"
#include "media/source.h"

namespace sloop {
namespace {

constexpr int kLeastRate = 4000;
constexpr int kMostRate = 768000;
constexpr int kMostChannels = 64;
constexpr size_t kBlockFrames = 16384;
// Floats may be stored on the scale of 16-bit integers. Far beyond that, their powers overflow.
constexpr float kLoudestSample = 1e6F;

// An empty input flushes the resampler.
void resample(soxr* resampler, int rate, std::span<const float> input, std::vector<float>& output) {
  constexpr size_t kRoomForDelay = 4096;
  const size_t room = input.size() * kSpeechRate / rate + kRoomForDelay;
  size_t written = 0;
  do {
    const size_t before = output.size();
    output.resize(before + room);
    const soxr_error_t error = soxr_process(resampler, input.empty() ? nullptr : input.data(),
                                            input.size(), nullptr, &output[before], room, &written);
    if (error != nullptr) {
      fail("cannot resample: {}", error);
    }
    output.resize(before + written);
  } while (input.empty() && written > 0);
}

}  // namespace

Descriptor open_recording(const std::filesystem::path& path) {
  Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (!file.is_open()) {
    fail("the file cannot be read: {}", last_system_error());
  }
  if (std::error_code unreadable; is_regular_file(path, unreadable)) {
    return file;
  }
  return memory_file(read_media_file(path));
}

AudioReader::AudioReader(Descriptor file, double most_seconds)
    : most_seconds_(most_seconds),
      decoder_(open_audio_decoder(std::move(file))),
      resampler_(nullptr, soxr_delete) {
  const AudioFormat& format = decoder_->format();
  if (format.rate < kLeastRate || format.rate > kMostRate) {
    fail("the recording has {} samples a second, outside the range of {} to {}", format.rate,
         kLeastRate, kMostRate);
  }
  if (format.channels > kMostChannels) {
    fail("the recording has {} channels, and the limit is {}", format.channels, kMostChannels);
  }
  check_length(format.seconds.value_or(0));
  if (format.rate != kSpeechRate) {
    // The defaults are floats at "high quality", which is also how librosa loads audio.
    soxr_error_t error = nullptr;
    resampler_.reset(soxr_create(format.rate, kSpeechRate, 1, &error, nullptr, nullptr, nullptr));
    if (error != nullptr) {
      fail("cannot resample: {}", error);
    }
  }
}

void AudioReader::check_length(double seconds) const {
  if (seconds > most_seconds_) {
    fail("the recording is longer than the limit of {} s", most_seconds_);
  }
}

std::vector<float> AudioReader::decode_block() {
  const AudioFormat& format = decoder_->format();
  std::vector<float> frames(kBlockFrames * format.channels);
  std::vector<float> means(decoder_->read(frames));
  for (const float* frame = frames.data(); float& mean : means) {
    mean =
        std::accumulate(frame, frame + format.channels, 0.0F) / static_cast<float>(format.channels);
    if (!std::isfinite(mean) || std::abs(mean) > kLoudestSample) {
      fail("the file is damaged: it has a sample of {}", mean);
    }
    frame += format.channels;
  }
  frames_read_ += std::ssize(means);
  if (frames_read_ == 0) {
    fail("the file holds no samples");
  }
  check_length(static_cast<double>(frames_read_) / format.rate);
  return means;
}

void AudioReader::fill(std::vector<float>& samples, size_t wanted) {
  while (samples.size() < wanted && !ended_) {
    const std::vector<float> block = decode_block();
    ended_ = block.empty();
    if (resampler_) {
      resample(resampler_.get(), decoder_->format().rate, block, samples);
    } else {
      samples.insert(samples.end(), block.begin(), block.end());
    }
  }
}

}  // namespace sloop
