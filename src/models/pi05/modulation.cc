#include "models/pi05/modulation.h"

namespace sloop {

TimeConditions::TimeConditions(const WeightSource& source, const std::string& time_mlp, int width,
                               std::span<const double> times, TimePeriods periods)
    : source_(source), width_(width) {
  for (const double time : times) {
    conditions_.push_back(time_features(time, width, periods));
  }
  for (const char* layer : {"_in", "_out"}) {
    conditions_ = silu_on_host(dense_on_host(source, time_mlp + layer, width, conditions_));
  }
}

HostRows TimeConditions::modulations(const std::string& norm) const {
  return dense_on_host(source_, norm + ".dense", 3 * width_, conditions_);
}

}  // namespace sloop
