#pragma once

// The expert's norms take their scale, shift and gate from the flow's time alone. So all are worked
// out once on the host, and their matrices, a third of the expert's, never reach the device.

#include <span>
#include <string>
#include <vector>

#include "models/policy/flow.h"
#include "models/policy/host_dense.h"

namespace sloop {

class TimeConditions {
 public:
  TimeConditions(const WeightSource& source, const std::string& time_mlp, int width,
                 std::span<const double> times, TimePeriods periods);

  // For each time, `width` scales, as many shifts and as many gates.
  [[nodiscard]] HostRows modulations(const std::string& norm) const;

 private:
  const WeightSource& source_;
  int width_;
  HostRows conditions_;
};

}  // namespace sloop
