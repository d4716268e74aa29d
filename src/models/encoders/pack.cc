#include "models/encoders/pack.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"

namespace sloop {
namespace {

int pages_of(const Segment& segment) {
  return divide_up(segment.cached_tokens + segment.row_count, kPageTokens);
}

}  // namespace

int Pack::most_pages(const BatchLimits& limits) {
  return limits.prompt_rows / kPageTokens + limits.sequences;
}

bool Pack::fits(int row_count) const {
  return std::ssize(segments_) < limits_.sequences &&
         row_count <= limits_.prompt_rows - std::ssize(rows_);
}

std::span<Row> Pack::add(int row_count, Mask mask, SharedPrefix prefix) {
  if (row_count < 1 || !fits(row_count)) {
    fail("an input of {} rows does not fit a batch of {}", row_count, limits_.prompt_rows);
  }
  if (prefix.tokens != 0) {
    const Segment& owner = segments_.at(prefix.segment);
    if (prefix.tokens % kPageTokens != 0 || prefix.tokens > owner.cached_tokens + owner.row_count) {
      fail("a prefix of {} tokens is not whole pages of its segment", prefix.tokens);
    }
  }
  const auto index = static_cast<int32_t>(segments_.size());
  segments_.push_back({.first_row = static_cast<int32_t>(rows_.size()),
                       .row_count = row_count,
                       .sequence = index,
                       .cached_tokens = prefix.tokens,
                       .mask = mask});
  prefix_segments_.push_back(prefix.segment);
  for (int32_t position = prefix.tokens; position < prefix.tokens + row_count; ++position) {
    rows_.push_back({.segment = index, .positions = {position, position, position}});
  }
  return std::span(rows_).last(row_count);
}

void Pack::pool(RowRange range) {
  const Segment& segment = segments_.at(segments_.size() - 1);
  if (range.first < 0 || range.count < 1 || range.first + range.count > segment.row_count) {
    fail("cannot pool {} rows from row {} of {}", range.count, range.first, segment.row_count);
  }
  pooled_.push_back({segment.first_row + range.first, range.count});
}

BatchShape Pack::shape() const {
  return {.role = RowRole::prompt,
          .rows = static_cast<int>(rows_.size()),
          .segments = static_cast<int>(segments_.size()),
          .longest_segment = std::ranges::max(segments_, {}, &Segment::row_count).row_count,
          .outputs = static_cast<int>(pooled_.size())};
}

std::vector<int32_t> Pack::page_table() const {
  const size_t width = pages_of(std::ranges::max(segments_, {}, pages_of));
  std::vector<int32_t> table(segments_.size() * width);
  int32_t next_page = 0;
  for (size_t index = 0; index < segments_.size(); ++index) {
    int32_t* pages = &table[index * width];
    const int shared = segments_[index].cached_tokens / kPageTokens;
    const int all = pages_of(segments_[index]);
    std::copy_n(&table[prefix_segments_[index] * width], shared, pages);
    std::iota(pages + shared, pages + all, next_page);
    next_page += all - shared;
  }
  return table;
}

}  // namespace sloop
