#include "tasks/policy/scaler.h"

#include <utility>

namespace sloop {

Scaler Scaler::identity(int width) {
  Scaler scaler;
  scaler.kind_ = "identity";
  scaler.columns_.resize(width);
  return scaler;
}

Scaler Scaler::standard(std::span<const double> means, std::span<const double> deviations,
                        double epsilon) {
  Scaler scaler;
  scaler.kind_ = "mean_std";
  for (size_t index = 0; index < means.size(); ++index) {
    scaler.columns_.push_back({means[index], deviations[index] + epsilon, deviations[index]});
  }
  return scaler;
}

Scaler Scaler::between(std::string kind, std::span<const double> lows,
                       std::span<const double> ranges) {
  Scaler scaler;
  scaler.kind_ = std::move(kind);
  scaler.normalized_origin_ = -1;
  for (size_t index = 0; index < lows.size(); ++index) {
    scaler.columns_.push_back({lows[index], ranges[index] / 2, ranges[index] / 2});
  }
  return scaler;
}

Scaler Scaler::first_columns(int count) const {
  Scaler scaler = *this;
  scaler.columns_.resize(count);
  return scaler;
}

double Scaler::normalize(int column, double value) const {
  const Column& terms = columns_.at(column);
  return (value - terms.origin) / terms.divisor + normalized_origin_;
}

double Scaler::restore(int column, double normalized) const {
  const Column& terms = columns_.at(column);
  return (normalized - normalized_origin_) * terms.factor + terms.origin;
}

}  // namespace sloop
