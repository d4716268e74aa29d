#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "media/audio/reader.h"

namespace sloop {

// Whether there is nothing but a constant, and the dither of 16-bit samples. Models make up words
// for that.
bool is_silent(std::span<const float> samples);

struct Clip {
  int64_t first = 0;  // Samples of the recording before it.
  std::vector<float> samples;
};

// Cuts a recording of any length into clips that join up exactly, and holds about one at a time.
// Each but the last ends at the quietest moment in its second half.
class PauseSplitter {
 public:
  // The reader must outlive it.
  PauseSplitter(AudioReader& reader, size_t longest_clip)
      : reader_(reader), longest_clip_(longest_clip) {}

  // Nothing after the last.
  std::optional<Clip> next();

 private:
  AudioReader& reader_;
  size_t longest_clip_;
  Clip rest_;
};

}  // namespace sloop
