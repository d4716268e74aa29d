#pragma once

// The expert's norms take their scale, shift and gate from the flow's time alone. So all are worked
// out once on the host, and their matrices, a third of the expert's, never reach the device.

#include <span>
#include <string>
#include <vector>

#include "weights/weight_source.h"

namespace sloop {

// Of the sines that encode a time.
struct TimePeriods {
  double shortest = 0.004;
  double longest = 4;
};

class TimeConditions {
 public:
  TimeConditions(const WeightSource& source, const std::string& time_mlp, int width,
                 std::span<const double> times, TimePeriods periods);

  // For each time, `width` scales, as many shifts and as many gates.
  [[nodiscard]] std::vector<std::vector<float>> modulations(const std::string& norm) const;

 private:
  using Vectors = std::vector<std::vector<float>>;

  [[nodiscard]] Vectors apply(const std::string& module, int rows, const Vectors& inputs) const;

  const WeightSource& source_;
  int width_;
  Vectors conditions_;
};

}  // namespace sloop
