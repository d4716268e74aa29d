#pragma once

#include <deque>
#include <string>
#include <string_view>
#include <utility>

#include "tasks/policy/observation.h"

namespace sloop {

// An observation that owns the bytes of its arrays.
class SavedObservation {
 public:
  // Of all its arrays together, unpacked.
  static constexpr size_t kMostBytes = size_t{256} << 20;

  SavedObservation() = default;
  SavedObservation(const SavedObservation&) = delete;
  SavedObservation& operator=(const SavedObservation&) = delete;

  // Returns where the bytes now are.
  std::string_view keep(std::string bytes) { return kept_.emplace_back(std::move(bytes)); }

  Observation fields;

 private:
  std::deque<std::string> kept_;
};

}  // namespace sloop
