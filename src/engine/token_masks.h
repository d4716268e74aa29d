#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "engine/executor.h"
#include "ops/memory.h"

namespace sloop {

// The masks of one step's draws, on the host and in the back end.
class TokenMasks {
 public:
  TokenMasks(Backend& backend, const EngineOptions& options);

  static size_t bytes(const EngineOptions& options);

  // Asks the feeds' constraints, and gives `op` the masks that limit anything.
  void attach(std::span<const Feed> feeds, Sample& op);

 private:
  int words_;
  // Sample::mask_indices and then Sample::masks, so that one upload takes both.
  std::vector<uint32_t> table_;
  DeviceArray<uint32_t> device_table_;
  std::vector<bool> limited_;
};

}  // namespace sloop
