#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/batch.h"
#include "ops/encoder.h"

namespace sloop {

// Whole pages at the start of an earlier segment of the same pack.
struct SharedPrefix {
  int segment = 0;
  int tokens = 0;  // A multiple of kPageTokens.
};

// Whole inputs, end to end and without padding: one batch of an Encoder, on the host.
class Pack {
 public:
  // Of the limits, prompt_rows and sequences count.
  explicit Pack(const BatchLimits& limits) : limits_(limits) {}

  // The most pages that such a pack takes.
  static int most_pages(const BatchLimits& limits);

  [[nodiscard]] bool empty() const { return segments_.empty(); }
  [[nodiscard]] bool fits(int row_count) const;

  // Adds a segment that must fit, and returns its rows for the caller to give tokens or other
  // positions. They count from the end of `prefix`, whose keys they see as if they were their own.
  // Only attention can share a prefix so; recurrent state cannot.
  std::span<Row> add(int row_count, Mask mask, SharedPrefix prefix = {});
  [[nodiscard]] std::span<Row> rows_of(int segment) {
    return std::span(rows_).subspan(segments_.at(segment).first_row, segments_[segment].row_count);
  }
  // Asks for an output from some rows of the last segment, counted from its first.
  void pool(RowRange range);

  [[nodiscard]] BatchShape shape() const;
  [[nodiscard]] std::span<const Row> rows() const { return rows_; }
  [[nodiscard]] std::span<const Segment> segments() const { return segments_; }
  [[nodiscard]] std::span<const RowRange> pooled() const { return pooled_; }
  // [segments, the most pages of any].
  [[nodiscard]] std::vector<int32_t> page_table() const;

 private:
  BatchLimits limits_;
  std::vector<Row> rows_;
  std::vector<Segment> segments_;
  std::vector<int> prefix_segments_;  // For each segment.
  std::vector<RowRange> pooled_;
};

}  // namespace sloop
