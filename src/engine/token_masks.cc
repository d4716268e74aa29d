#include "engine/token_masks.h"

#include <algorithm>

#include "engine/reply_constraint.h"

namespace sloop {
namespace {

size_t table_words(const EngineOptions& options) {
  return static_cast<size_t>(options.outputs) *
         (1 + divide_up(options.usable_vocabulary, kMaskWordBits));
}

}  // namespace

TokenMasks::TokenMasks(Backend& backend, const EngineOptions& options)
    : words_(divide_up(options.usable_vocabulary, kMaskWordBits)),
      table_(table_words(options)),
      device_table_(backend, table_words(options)) {}

size_t TokenMasks::bytes(const EngineOptions& options) {
  return sizeof(uint32_t) * table_words(options);
}

void TokenMasks::attach(std::span<const Feed> feeds, Sample& op) {
  const size_t rows = op.logits.rows;
  std::fill_n(table_.begin(), rows, static_cast<uint32_t>(kNoMask));
  size_t first_row = 0;
  size_t used_masks = 0;
  for (const Feed& feed : feeds) {
    if (feed.constraint != nullptr && feed.draws() > 0) {
      const size_t first_mask = used_masks;
      feed.constraint->fill_masks(feed.tokens.last(feed.drafts), words_,
                                  std::span(table_).subspan(rows + first_mask * words_), limited_);
      for (size_t draw = 0; draw < limited_.size(); ++draw) {
        if (limited_[draw]) {
          table_[first_row + draw] = static_cast<uint32_t>(first_mask + draw);
          used_masks = first_mask + draw + 1;
        }
      }
    }
    first_row += feed.draws();
  }
  if (used_masks > 0) {
    device_table_.upload(std::span(table_).first(rows + used_masks * words_));
    op.mask_indices = reinterpret_cast<const int32_t*>(device_table_.data());
    op.masks = device_table_.data() + rows;
  }
}

}  // namespace sloop
