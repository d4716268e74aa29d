#pragma once

// For towers in most of whose layers a patch sees only its own square window of an image.

#include <span>

#include "models/vision/patches.h"
#include "ops/memory.h"

namespace sloop {

// A segment is consecutive rows, so such a tower works on the patches window by window.
struct PatchWindows {
  RowIndices order;   // The patch of each row.
  Batch within;       // A segment for each window.
  Batch across;       // A segment for each image.
  RowIndices blocks;  // The rows of each block, with the blocks in their usual order.
};

class WindowFeed {
 public:
  // The limits' sequences must be at least most_windows().
  WindowFeed(Backend& backend, const BatchLimits& limits, int window_blocks);

  // For so many blocks in so many images, with windows of `window_blocks` blocks a side.
  static int most_windows(int blocks, int images, int window_blocks) {
    return blocks / window_blocks + images;
  }
  static size_t bytes(const BatchLimits& limits);

  // `whole` has the images' patches in their usual order, and lends its segments and pages.
  const PatchWindows& upload(std::span<const Patches* const> images, const Batch& whole);

 private:
  BatchLimits limits_;
  int window_blocks_;
  DeviceArray<int32_t> order_;
  DeviceArray<int32_t> places_;  // The row of each patch.
  DeviceArray<Row> window_rows_;
  DeviceArray<Row> image_rows_;
  DeviceArray<Segment> segments_;
  DeviceArray<int32_t> page_table_;
  PatchWindows windows_;
};

}  // namespace sloop
