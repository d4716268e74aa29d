#include "engine/prefix_keys.h"

#include <openssl/sha.h>

#include <algorithm>
#include <array>

#include "ops/batch.h"

namespace sloop {

CacheKey root_key(bool reproducible) {
  constexpr uint8_t kVersion = 1;
  return {kVersion, static_cast<uint8_t>(reproducible)};
}

CacheKey next_key(const CacheKey& parent, std::span<const int32_t> tokens) {
  std::array<uint8_t, sizeof(CacheKey) + kPageTokens * sizeof(int32_t)> message;
  std::ranges::copy(parent, message.begin());
  std::memcpy(message.data() + parent.size(), tokens.data(), tokens.size_bytes());
  CacheKey key;
  SHA256(message.data(), parent.size() + tokens.size_bytes(), key.data());
  return key;
}

void extend_keys(const CacheKey& root, std::span<const int32_t> tokens,
                 std::vector<CacheKey>& keys) {
  while (keys.size() < tokens.size() / kPageTokens) {
    const auto page = tokens.subspan(keys.size() * kPageTokens, kPageTokens);
    keys.push_back(next_key(keys.empty() ? root : keys.back(), page));
  }
}

int common_pages(std::span<const CacheKey> first, std::span<const CacheKey> second) {
  // Chains that differ once differ from there on.
  const auto both = first.first(std::min(first.size(), second.size()));
  const auto same = [&](const CacheKey& key) { return key == second[&key - first.data()]; };
  return static_cast<int>(std::ranges::partition_point(both, same) - both.begin());
}

}  // namespace sloop
