#pragma once

#include <span>
#include <string>
#include <vector>

namespace sloop {

// Between a robot's own units and the network's, column by column. Nothing is clipped.
class Scaler {
 public:
  Scaler() = default;

  static Scaler identity(int width);
  // LeRobot's MEAN_STD, whose epsilon counts only on the way in.
  static Scaler standard(std::span<const double> means, std::span<const double> deviations,
                         double epsilon);
  // Takes each column from [low, low + range] to [-1, 1]. `kind` names the statistics.
  static Scaler between(std::string kind, std::span<const double> lows,
                        std::span<const double> ranges);

  [[nodiscard]] const std::string& kind() const { return kind_; }
  [[nodiscard]] int width() const { return static_cast<int>(columns_.size()); }
  [[nodiscard]] Scaler first_columns(int count) const;
  [[nodiscard]] double normalize(int column, double value) const;
  [[nodiscard]] double restore(int column, double normalized) const;

 private:
  struct Column {
    double origin = 0;
    double divisor = 1;
    double factor = 1;
  };

  std::string kind_;
  std::vector<Column> columns_;
  double normalized_origin_ = 0;
};

}  // namespace sloop
