#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "models/network.h"
#include "ops/memory.h"

namespace sloop {

struct PrefixLayout {
  // Whether the prefix has a token that ends it by its position, but lies in row 0, where
  // AttentionGeometry::hides_first_key keeps it from the others.
  bool has_state_row = false;
  int view_rows = 0;
  int most_tokens = 0;  // Of the text, which follows the views.
  int vocabulary = 0;
  int later_tokens = 0;  // The most that are cached after the prefix.
  // For each, a batch of `later_tokens` rows that follows the prefix. Positions go on counting, but
  // start again from 0 with Mask::cached.
  std::vector<Mask> chunks;
  AttentionGeometry heads;
  int first_cache = 0;  // Earlier ones are the tower's.
  int layers = 0;
  int stacks = 1;  // Each declares a cache for each layer, and they all share them.
};

// The batches and the pages of one bidirectional prefix, and of what attends to it.
//
// A state's digits change the length of the text from call to call, but a recording has fixed rows.
// So a second sequence, which nothing reads, pads the prefix to one of a few lengths.
class Prefix {
 public:
  Prefix(Backend& backend, PrefixLayout layout);

  [[nodiscard]] int most_rows() const { return padded_rows(layout_.most_tokens); }
  [[nodiscard]] int context_tokens() const { return sequence_pages() * kPageTokens; }
  // Without the padding.
  [[nodiscard]] int length(int tokens) const;
  [[nodiscard]] size_t bytes() const;
  void load();

  // Returns the rows with the padding. Each number of them needs a recording of its own.
  int upload(std::span<const int32_t> tokens);
  [[nodiscard]] Batch batch(int rows) const;
  [[nodiscard]] Batch chunk(int index) const;
  [[nodiscard]] const Caches& caches() const { return caches_; }

 private:
  [[nodiscard]] int padded_rows(int tokens) const;
  [[nodiscard]] int chunk_rows() const;
  [[nodiscard]] int sequence_pages() const;
  [[nodiscard]] size_t pool_bytes() const;

  Backend& backend_;
  PrefixLayout layout_;
  std::vector<DeviceArray<std::byte>> pools_;
  std::vector<void*> cache_memory_;
  Caches caches_;
  DeviceArray<int32_t> page_table_;
  DeviceArray<Row> rows_;          // The chunks', then the prefix's.
  DeviceArray<Segment> segments_;  // The chunks', the prefix's, and its padding's.
};

}  // namespace sloop
