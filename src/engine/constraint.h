#pragma once

#include <cstdint>
#include <span>

namespace sloop {

// Limits which tokens one reply may take. Only the engine's thread calls it, while the device
// works. An exception fails that request alone.
class Constraint {
 public:
  Constraint() = default;
  Constraint(const Constraint&) = delete;
  Constraint& operator=(const Constraint&) = delete;
  virtual ~Constraint() = default;

  // Sets bit t % 32 of word t / 32 for each token t that may come next, and clears the rest.
  // Returns false, and may leave the mask alone, if every token may.
  virtual bool fill_mask(std::span<uint32_t> mask) = 0;
  // Returns false, and changes nothing, for a token that may not come next.
  virtual bool accept(int32_t token) = 0;
  // Forgets the last accepted tokens, at most kMaxGeneratedSegmentRows of them.
  virtual void rewind(int tokens) = 0;
};

}  // namespace sloop
