#include "models/qwen_vision/prefix.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include "base/error.h"
#include "models/media_positions.h"

namespace sloop::qwen_vision {
namespace {

int padded_rows(int tokens) {
  return round_up(tokens + 1, ImagePrefix::kRowMultiple);
}

void cut_frame(const Frame& frame, Patches& patches) {
  if (const auto* bytes = std::get_if<std::vector<uint8_t>>(&frame.values)) {
    patches.cut_frame(*bytes, frame.size);
    return;
  }
  const auto& levels = std::get<std::vector<float>>(frame.values);
  std::vector<uint8_t> rounded(levels.size());
  std::ranges::transform(levels, rounded.begin(), [](float level) {
    if (level < 0 || level > 1) {
      fail("a frame holds {}, but a frame of floats runs from 0 to 1", level);
    }
    return static_cast<uint8_t>(std::lround(255 * level));
  });
  patches.cut_frame(rounded, frame.size);
}

}  // namespace

BatchLimits ImagePrefix::Design::limits() const {
  BatchLimits all = views.limits();
  all.prompt_rows = std::max({all.prompt_rows, padded_rows(most_tokens), following_rows});
  all.context_tokens = std::max(all.context_tokens, pages() * kPageTokens);
  return all;
}

int ImagePrefix::Design::pages() const {
  return divide_up(most_tokens + std::max(following_rows, kRowMultiple), kPageTokens);
}

size_t ImagePrefix::Design::bytes(const Backend& backend) const {
  return views.bytes(backend) + (sizeof(Row) + sizeof(int32_t)) * pages() * kPageTokens;
}

ImagePrefix::ImagePrefix(EncoderMemory& encoder, const Design& design)
    : backend_(encoder.backend()),
      design_(design),
      feed_(encoder, design.views),
      rows_(backend_, padded_rows(design.most_tokens)),
      segment_(backend_, 1),
      media_indices_(backend_, rows_.size()) {
  std::vector<int32_t> pages(design.pages());
  std::iota(pages.begin(), pages.end(), 0);
  page_table_ = DeviceArray<int32_t>(backend_, pages);
  media_.indices = media_indices_.data();
  batch_ = {.rows = rows_.data(),
            .segments = segment_.data(),
            .page_table = page_table_.data(),
            .pages_per_sequence = design.pages()};
}

std::vector<MediaSpan> ImagePrefix::cut(std::span<const Frame> frames,
                                        std::span<const int32_t> tokens) const {
  const PatchFeed::Design& limits = design_.views;
  if (frames.empty() || std::ssize(frames) > limits.most_images) {
    fail("the network takes 1 to {} frames, not {}", limits.most_images, frames.size());
  }
  const int block = limits.patching.block_pixels();
  const auto is_image = [&](int32_t token) { return token == design_.image_token; };
  std::vector<MediaSpan> spans;
  int64_t all_rows = 0;
  auto next = tokens.begin();
  for (const Frame& frame : frames) {
    const auto [width, height] = frame.size;
    if (width < block || height < block || width % block != 0 || height % block != 0) {
      fail("a frame of {} by {} is not whole blocks of {} pixels a side", width, height, block);
    }
    const int64_t rows = frame.size.pixels() / block / block;
    all_rows += rows;
    if (all_rows > limits.most_rows) {
      fail("the frames have over {} blocks of {} pixels a side", limits.most_rows, block);
    }
    const auto first = std::find_if(next, tokens.end(), is_image);
    next = std::find_if_not(first, tokens.end(), is_image);
    if (next - first != rows) {
      fail("frame {} needs a run of {} of token {} in the prompt, which has {}", spans.size(), rows,
           design_.image_token, next - first);
    }
    const auto patches =
        std::make_shared<Patches>(limits.patching, design_.scale, design_.image_token);
    cut_frame(frame, *patches);
    patches->grid_width = width / block;
    spans.push_back({.input = patches,
                     .rows = patches->rows,
                     .first = static_cast<int>(first - tokens.begin())});
  }
  if (std::any_of(next, tokens.end(), is_image)) {
    fail("the prompt has more runs of token {} than the {} frames", design_.image_token,
         frames.size());
  }
  return spans;
}

ImagePrefix::Shape ImagePrefix::upload(const PatchNetwork& tower, std::span<const Frame> frames,
                                       std::span<const int32_t> tokens) {
  const auto is_unknown = [&](int32_t token) { return token < 0 || token >= design_.vocabulary; };
  if (std::ssize(tokens) > design_.most_tokens || std::ranges::any_of(tokens, is_unknown)) {
    fail("the prompt must be at most {} tokens, all of the model's {}", design_.most_tokens,
         design_.vocabulary);
  }
  const std::vector<MediaSpan> spans = cut(frames, tokens);
  const auto length = static_cast<int>(tokens.size());
  const int row_count = design_.is_padded ? padded_rows(length) : length;

  std::vector<Row> rows(padded_rows(length));
  place_rows(spans, 0, rows);
  next_position_ = rows[tokens.size()].positions[0];
  rows.resize(row_count);
  for (size_t index = 0; index < tokens.size(); ++index) {
    rows[index].token = tokens[index];
  }
  std::vector<int32_t> indices(row_count, -1);
  std::vector<const Patches*> images;
  int media_rows = 0;
  for (const MediaSpan& span : spans) {
    std::iota(indices.begin() + span.first, indices.begin() + span.end(), media_rows);
    media_rows += span.rows;
    images.push_back(&dynamic_cast<const Patches&>(*span.input));
  }

  views_.emplace(feed_.upload(tower, images));
  media_.levels = feed_.levels(*views_);
  const Segment segment{.row_count = row_count};
  segment_.upload({&segment, 1});
  rows_.upload(rows);
  media_indices_.upload(indices);
  batch_.shape = {.rows = row_count, .segments = 1, .longest_segment = row_count};
  return {.views = views_->batch.shape,
          .windows = views_->windows == nullptr ? BatchShape() : views_->windows->within.shape,
          .rows = row_count};
}

Pass ImagePrefix::prompt(const Caches& caches) const {
  return {.backend = backend_,
          .batch = batch_,
          .caches = caches,
          .logs = views_->logs,
          .media = &media_};
}

}  // namespace sloop::qwen_vision
