#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <vector>

#include "models/network.h"
#include "models/tower.h"
#include "ops/memory.h"

namespace sloop {

// The rows of one sequence that a batch holds.
struct MediaWindow {
  std::span<const MediaSpan> media;  // All of the sequence's.
  int first = 0;
  int rows = 0;
};

// Gives a step the rows that its media need. A tower sees an input whole, but a prompt runs in
// chunks, so the latest results wait in a ring. An input that is still there is not encoded again.
class MediaRunner {
 public:
  // Loads the tower, which must outlive this.
  MediaRunner(Backend& backend, Tower& tower, const BatchLimits& limits);

  // With all of the tower.
  static size_t bytes(const Backend& backend, const TowerInfo& tower, const BatchLimits& limits);

  // Takes a window for each segment of a batch. Null if none has a row of media; otherwise the
  // result lasts until the next call.
  const MediaRows* stage(std::span<const MediaWindow> windows);

 private:
  // Some of an input's rows, and where they go in the step.
  struct Use {
    const MediaInput* input = nullptr;
    int first = 0;
    int count = 0;
    int step_row = 0;
  };

  void encode_some(std::span<const Use> uses);
  bool copy_if_held(const Use& use);
  // Calls `body(row of the ring, rows done, rows now)` for each stretch that does not wrap.
  template <typename Body>
  void for_each_stretch(int64_t start, int count, Body body) const;

  Backend& backend_;
  Tower& tower_;
  TowerInfo info_;
  int ring_rows_;
  std::vector<DeviceTensor> rings_;    // For each level.
  std::vector<DeviceTensor> staging_;  // For each level, with the step's own rows.
  DeviceArray<int32_t> indices_;
  MediaRows staged_;
  int64_t written_ = 0;                    // Rows ever put in the ring.
  std::map<MediaDigest, int64_t> starts_;  // What `written_` was before each input that is there.
};

}  // namespace sloop
