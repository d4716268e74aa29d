#pragma once

// A prefix is named by a chain of digests, one for each page, so a key stands for every token
// before it too. Stores keep these keys on disk: change the chain only with its root.

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <vector>

#include "engine/cache_store.h"

namespace sloop {

// What comes before the first page. A reproducible cache must not read what any other wrote.
CacheKey root_key(bool reproducible);

// The key of at most one page of `tokens` that follow `parent`.
CacheKey next_key(const CacheKey& parent, std::span<const int32_t> tokens);

// Makes `keys` cover every full page of `tokens`.
void extend_keys(const CacheKey& root, std::span<const int32_t> tokens,
                 std::vector<CacheKey>& keys);

// How many pages two prefixes have in common.
int common_pages(std::span<const CacheKey> first, std::span<const CacheKey> second);

struct CacheKeyHash {
  size_t operator()(const CacheKey& key) const {
    size_t hash = 0;
    std::memcpy(&hash, key.data(), sizeof(hash));
    return hash;
  }
};

}  // namespace sloop
