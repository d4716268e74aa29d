#pragma once

// OpenPI's messages are msgpack maps. A NumPy array is a map of its own, with binary keys.

#include <cstddef>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include "tasks/policy/observation.h"

namespace sloop::server::openpi {

// An array counts as a few, whatever its size.
inline constexpr size_t kMaxMessageValues = size_t{1} << 16;
inline constexpr int kMaxMessageDepth = 16;
inline constexpr size_t kMaxKeyBytes = 1024;

// The keys of nested maps are joined with "/". The bytes must outlive it.
class ObservationMessage {
 public:
  explicit ObservationMessage(std::string_view bytes);
  ObservationMessage(const ObservationMessage&) = delete;
  ObservationMessage& operator=(const ObservationMessage&) = delete;

  [[nodiscard]] const Observation& observation() const { return observation_; }

 private:
  class Reader;

  std::deque<std::vector<double>> plain_numbers_;  // Those that came outside NumPy arrays.
  Observation observation_;
};

}  // namespace sloop::server::openpi
