#include "engine/media_rows.h"

#include <array>
#include <bit>
#include <limits>

namespace sloop {

void mark_media(std::span<const MediaSpan> media, std::span<int32_t> tokens) {
  using Words = std::array<int32_t, sizeof(MediaDigest) / sizeof(int32_t)>;
  for (const MediaSpan& span : media) {
    const auto words = std::bit_cast<Words>(span.input->digest);
    for (int row = 0; row < span.rows; ++row) {
      tokens[span.first + row] =
          words[(span.skipped + row) % words.size()] | std::numeric_limits<int32_t>::min();
    }
  }
}

}  // namespace sloop
