#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>

#include "base/descriptor.h"

namespace sloop {

struct AudioFormat {
  int rate = 0;  // Frames per second. A frame has one sample of each channel.
  int channels = 0;
  std::optional<double> seconds;  // A browser's recording does not state its length.
};

// An audio file's samples as they are stored, from -1 to 1.
class AudioDecoder {
 public:
  AudioDecoder() = default;
  AudioDecoder(const AudioDecoder&) = delete;
  AudioDecoder& operator=(const AudioDecoder&) = delete;
  virtual ~AudioDecoder() = default;

  [[nodiscard]] virtual const AudioFormat& format() const = 0;
  // Fills `samples` with whole frames, and returns how many: 0 at the end.
  virtual size_t read(std::span<float> samples) = 0;
};

// Reads only the headers of a regular file, whose first bytes decide its format.
std::unique_ptr<AudioDecoder> open_audio_decoder(Descriptor file);

}  // namespace sloop
