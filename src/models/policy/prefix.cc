#include "models/policy/prefix.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"

namespace sloop {
namespace {

constexpr int kPrefixRowMultiple = 16;
static_assert(kPrefixRowMultiple <= kPageTokens);

Row row_at(int32_t position, int32_t segment) {
  return {.segment = segment, .positions = {position, position, position}};
}

}  // namespace

Prefix::Prefix(Backend& backend, PrefixLayout layout)
    : backend_(backend), layout_(std::move(layout)) {}

int Prefix::length(int tokens) const {
  return (layout_.has_state_row ? 1 : 0) + layout_.view_rows + tokens;
}

int Prefix::padded_rows(int tokens) const {
  return round_up(length(tokens) + 1, kPrefixRowMultiple);
}

int Prefix::chunk_rows() const {
  return static_cast<int>(layout_.chunks.size()) * layout_.later_tokens;
}

int Prefix::sequence_pages() const {
  return divide_up(length(layout_.most_tokens) + layout_.later_tokens, kPageTokens);
}

// The padding has the one page after the sequence's.
size_t Prefix::pool_bytes() const {
  return backend_.kv_page_bytes(layout_.heads, KvFormat::bf16) * (sequence_pages() + 1);
}

size_t Prefix::bytes() const {
  return layout_.layers * pool_bytes() + sizeof(Row) * (chunk_rows() + most_rows());
}

void Prefix::load() {
  cache_memory_.resize(layout_.first_cache);
  for (int layer = 0; layer < layout_.layers; ++layer) {
    pools_.emplace_back(backend_, pool_bytes());
  }
  for (int index = 0; index < layout_.stacks * layout_.layers; ++index) {
    cache_memory_.push_back(pools_[index % layout_.layers].data());
  }
  const int pages = sequence_pages();
  caches_ = {.memory = cache_memory_, .page_count = pages + 1};
  std::vector<int32_t> table(size_t{2} * pages);
  std::iota(table.begin(), table.begin() + pages + 1, 0);
  page_table_ = DeviceArray<int32_t>(backend_, table);
  rows_ = DeviceArray<Row>(backend_, chunk_rows() + most_rows());
  segments_ = DeviceArray<Segment>(backend_, layout_.chunks.size() + 2);
}

int Prefix::upload(std::span<const int32_t> tokens) {
  const auto is_unknown = [&](int32_t token) { return token < 0 || token >= layout_.vocabulary; };
  if (std::ssize(tokens) > layout_.most_tokens || std::ranges::any_of(tokens, is_unknown)) {
    fail("the text must be at most {} tokens, all of the model's {}", layout_.most_tokens,
         layout_.vocabulary);
  }
  const auto token_count = static_cast<int>(tokens.size());
  const int used = length(token_count);
  const int padded = padded_rows(token_count);

  std::vector<Segment> segments;
  std::vector<Row> rows;
  for (const Mask mask : layout_.chunks) {
    segments.push_back({.row_count = layout_.later_tokens, .cached_tokens = used, .mask = mask});
    for (int index = 0; index < layout_.later_tokens; ++index) {
      rows.push_back(row_at((mask == Mask::cached ? 0 : used) + index, 0));
    }
  }
  segments.push_back({.row_count = used, .mask = Mask::bidirectional});
  if (layout_.has_state_row) {
    rows.push_back(row_at(used - 1, 0));
  }
  for (int index = 0; index < layout_.view_rows + token_count; ++index) {
    rows.push_back(row_at(index, 0));
    rows.back().token = index < layout_.view_rows ? 0 : tokens[index - layout_.view_rows];
  }
  segments.push_back({.first_row = used, .row_count = padded - used, .sequence = 1});
  for (int index = 0; index < padded - used; ++index) {
    rows.push_back(row_at(index, 1));
  }
  rows_.upload(rows);
  segments_.upload(segments);
  return padded;
}

Batch Prefix::batch(int rows) const {
  return {.shape = {.rows = rows, .segments = 2, .longest_segment = rows},
          .rows = rows_.data() + chunk_rows(),
          .segments = segments_.data() + layout_.chunks.size(),
          .page_table = page_table_.data(),
          .pages_per_sequence = sequence_pages()};
}

Batch Prefix::chunk(int index) const {
  const int rows = layout_.later_tokens;
  return {.shape = {.rows = rows, .segments = 1, .longest_segment = rows, .tentative = true},
          .rows = rows_.data() + ptrdiff_t{index} * rows,
          .segments = segments_.data() + index,
          .page_table = page_table_.data(),
          .pages_per_sequence = sequence_pages()};
}

}  // namespace sloop
