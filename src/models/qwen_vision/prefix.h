#pragma once

// The start of a policy that is built on a Qwen-VL model: camera frames and one causal prompt, laid
// out so that the tower and the decoder can be part of a recording.

#include <compare>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "models/policy/input.h"
#include "models/vision/patch_feed.h"

namespace sloop::qwen_vision {

class ImagePrefix {
 public:
  // At least one row of no meaning follows the prompt, up to a multiple of this. The prompt is
  // causal, and so does not see them.
  static constexpr int kRowMultiple = 16;

  struct Design {
    PatchFeed::Design views;
    PixelScale scale;
    int32_t image_token = 0;
    int vocabulary = 0;
    int most_tokens = 0;     // Of a prompt, with those of its images.
    int following_rows = 0;  // That the caller appends to the prompt's sequence.
    bool is_padded = true;

    // What the encoder must be loaded for, at least.
    [[nodiscard]] BatchLimits limits() const;
    // The prompt's sequence has pages 0 to pages() - 1 of each of the decoder's caches.
    [[nodiscard]] int pages() const;
    [[nodiscard]] size_t bytes(const Backend& backend) const;
  };

  // Calls of one shape can share a recording.
  struct Shape {
    BatchShape views;
    BatchShape windows;
    int rows = 0;

    auto operator<=>(const Shape&) const = default;
  };

  // The encoder is loaded. It holds the tower, and begins no other pass.
  ImagePrefix(EncoderMemory& encoder, const Design& design);

  // Each frame is whole blocks, and has a run of `image_token`s in the prompt, one for each block.
  // Floats are rounded to bytes. Fails for anything else, and for what is over the design's limits.
  Shape upload(const PatchNetwork& tower, std::span<const Frame> frames,
               std::span<const int32_t> tokens);

  // The rest is about the last upload, and calls nothing but ops.

  // For `tower.forward(views(), media().levels)`. Its caches are the encoder's shared pages, which
  // also serve a decoder whose keys nobody reads afterwards.
  [[nodiscard]] const PatchPass& views() const { return *views_; }
  [[nodiscard]] const MediaRows& media() const { return media_; }
  // For the decoder's forward(), after the tower's. The batch is sequence 0, with the padding.
  [[nodiscard]] Pass prompt(const Caches& caches) const;
  // Rows that continue the prompt have its length as `cached_tokens`, and count from here.
  [[nodiscard]] int next_position() const { return next_position_; }

 private:
  [[nodiscard]] std::vector<MediaSpan> cut(std::span<const Frame> frames,
                                           std::span<const int32_t> tokens) const;

  Backend& backend_;
  Design design_;
  PatchFeed feed_;
  DeviceArray<Row> rows_;
  DeviceArray<Segment> segment_;
  DeviceArray<int32_t> page_table_;
  DeviceArray<int32_t> media_indices_;
  std::optional<PatchPass> views_;
  MediaRows media_;
  Batch batch_;
  int next_position_ = 0;
};

}  // namespace sloop::qwen_vision
