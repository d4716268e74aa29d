#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <limits>
#include <memory>
#include <optional>
#include <vector>

#include "media/audio/decoder.h"

struct soxr;

namespace sloop {

// Samples per second of what every speech model hears.
inline constexpr int kSpeechRate = 16000;

constexpr double speech_seconds(int64_t samples) {
  return static_cast<double>(samples) / kSpeechRate;
}

// What comes from a pipe is kept in memory, since most formats cannot be read in one pass.
Descriptor open_recording(const std::filesystem::path& path);

// A recording as one channel at kSpeechRate, a little at a time.
class AudioReader {
 public:
  // Decodes nothing of the file, which is a regular one. It refuses one that states a greater
  // length; one that only has it is refused when the reading gets there.
  explicit AudioReader(Descriptor file,
                       double most_seconds = std::numeric_limits<double>::infinity());

  [[nodiscard]] std::optional<double> stated_seconds() const { return decoder_->format().seconds; }

  // Appends to `samples` until it has at least `wanted`, or the recording ends.
  void fill(std::vector<float>& samples, size_t wanted);

 private:
  void check_length(double seconds) const;
  // The mean of the channels. Empty at the end.
  std::vector<float> decode_block();

  double most_seconds_;
  std::unique_ptr<AudioDecoder> decoder_;
  std::unique_ptr<soxr, void (*)(soxr*)> resampler_;  // Null if the rate is right.
  int64_t frames_read_ = 0;
  bool ended_ = false;
};

}  // namespace sloop
