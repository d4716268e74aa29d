#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>

#include "engine/memory_plan.h"
#include "models/recordings.h"
#include "ops/backend.h"

namespace sloop {

// The parts of a step that are recorded apart.
enum class Stage : uint8_t { forward, forward_and_draw, draft, draft_among_common_tokens, commit };

// The recordings of every kind of plain generated step, which are few, and of the other kinds that
// ran most recently.
class RecordingCache {
 public:
  struct Key {
    BatchShape shape;
    Stage stage = Stage::forward;
    int drafted_segments = 0;

    auto operator<=>(const Key&) const = default;
  };

  static constexpr size_t kRecentCapacity = 256;

  RecordingCache(Backend& backend, GraphMode mode) : backend_(backend), mode_(mode) {}

  // Does the work, through a recording if the mode and the key call for one.
  void run(const Key& key, const std::function<void()>& work);
  // The recording for `key`, which is made from `work` if there is none.
  const Recording& find(const Key& key, const std::function<void()>& work);

 private:
  Backend& backend_;
  GraphMode mode_;
  Recordings<Key> recent_{kRecentCapacity};
  Recordings<Key> lasting_{SIZE_MAX};
};

}  // namespace sloop
