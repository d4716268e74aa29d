#include "models/vision/patch_windows.h"

#include <vector>

#include "models/encoders/pack.h"

namespace sloop {
namespace {

// The patches of each window. Those at the right and at the bottom may be cut short.
std::vector<std::vector<int>> split_into_windows(const Patches& image, int window_blocks) {
  const int side = window_blocks * image.patching.block_side;
  const int across = divide_up(image.columns, side);
  std::vector<std::vector<int>> windows(static_cast<size_t>(across) * divide_up(image.lines, side));
  for (int patch = 0; patch < image.count(); ++patch) {
    const auto [line, column] = image.place_of(patch);
    windows[line / side * across + column / side].push_back(patch);
  }
  return windows;
}

size_t window_table_entries(const BatchLimits& limits) {
  return static_cast<size_t>(limits.sequences) * divide_up(limits.prompt_rows, kPageTokens);
}

}  // namespace

WindowFeed::WindowFeed(Backend& backend, const BatchLimits& limits, int window_blocks)
    : limits_(limits),
      window_blocks_(window_blocks),
      order_(backend, limits.prompt_rows),
      places_(backend, limits.prompt_rows),
      window_rows_(backend, limits.prompt_rows),
      image_rows_(backend, limits.prompt_rows),
      segments_(backend, limits.sequences),
      page_table_(backend, window_table_entries(limits)) {}

size_t WindowFeed::bytes(const BatchLimits& limits) {
  return 2 * (sizeof(int32_t) + sizeof(Row)) * limits.prompt_rows +
         sizeof(Segment) * limits.sequences + sizeof(int32_t) * window_table_entries(limits);
}

const PatchWindows& WindowFeed::upload(std::span<const Patches* const> images, const Batch& whole) {
  Pack pack(limits_);
  std::vector<int32_t> order;
  std::vector<int32_t> places(whole.shape.rows);
  std::vector<Row> image_rows;
  for (int32_t index = 0; index < std::ssize(images); ++index) {
    const auto first = static_cast<int32_t>(order.size());
    for (const std::vector<int>& window : split_into_windows(*images[index], window_blocks_)) {
      Row* row = pack.add(static_cast<int>(window.size()), Mask::bidirectional).data();
      for (const int patch : window) {
        const auto [line, column] = images[index]->place_of(patch);
        image_rows.push_back({.segment = index, .positions = {0, line, column}});
        row++->positions = image_rows.back().positions;
        places[first + patch] = static_cast<int32_t>(order.size());
        order.push_back(first + patch);
      }
    }
  }
  const std::vector<int32_t> page_table = pack.page_table();
  order_.upload(order);
  places_.upload(places);
  window_rows_.upload(pack.rows());
  image_rows_.upload(image_rows);
  segments_.upload(pack.segments());
  page_table_.upload(page_table);

  const BatchShape shape = pack.shape();
  windows_ = {
      .order = {.data = order_.data()},
      .within = {.shape = shape,
                 .rows = window_rows_.data(),
                 .segments = segments_.data(),
                 .page_table = page_table_.data(),
                 .pages_per_sequence = static_cast<int>(page_table.size()) / shape.segments},
      .across = whole,
      .blocks = {.data = places_.data(), .taps = images[0]->patching.block_patches()}};
  windows_.across.rows = image_rows_.data();
  return windows_;
}

}  // namespace sloop
