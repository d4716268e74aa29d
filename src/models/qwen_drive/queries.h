#pragma once

// All that enters the planner's layers: a row for each waypoint, and a condition for each step.

#include <array>
#include <vector>

#include "models/blocks/block.h"
#include "models/qwen_drive/shape.h"

namespace sloop::qwen_drive {

struct PlanSize {
  int points = 0;
  int steps = 0;

  [[nodiscard]] double time(int step) const { return static_cast<double>(step) / steps; }
};

// second(silu(first(x)))
struct Perceptron {
  Projection first;
  Projection second;
  Tensor inner;

  void apply(const Pass& pass, const Tensor& input, const Tensor& output) const;
};

class WaypointQueries {
 public:
  WaypointQueries(const DriveShape& shape, PlanSize size, ModelBuilder& builder);

  // The state has a row for each CarInput.
  void prepare(const Pass& pass, const Tensor& state) const;
  void embed(const Pass& pass, int step, const Tensor& points, const Tensor& residual) const;

 private:
  void place_parts(const DriveShape& shape, ModelBuilder& builder);
  void place_fourier(const DriveShape& shape, ModelBuilder& builder);

  PlanSize size_;
  std::array<Perceptron, 3> histories_;  // As the first three of CarInput.
  Projection point_input_;
  Perceptron fourier_;
  Perceptron fusion_;
  RowIndices copies_;  // Each waypoint's own row, once for each feature of a coordinate.
  Tensor turns_;       // A feature is sin(coordinate * turn + phase).
  Tensor phases_;
  Tensor parts_;                    // All that is fused, row by row.
  const int32_t* fused_ = nullptr;  // [steps, points, parts]: its rows for each waypoint.
  Tensor features_;
  Tensor joined_;
};

// silu(time_mlp(time) + nav_mlp(command) + ego_mlp(status))
class Conditions {
 public:
  Conditions(const DriveShape& shape, PlanSize size, ModelBuilder& builder);

  // Returns a row for each step, in Activation::mixed.
  [[nodiscard]] Tensor compute(const Pass& pass, const Tensor& state) const;

 private:
  int steps_;
  Projection command_;
  Projection status_;
  std::vector<float> second_layers_;  // Side by side, which sums them. `sum_` is loaded from it.
  Projection sum_;
  Tensor inner_;  // The first layers' results: the command's, the status's, and each step's.
  RowIndices inner_rows_;
  Tensor joined_;
  Tensor result_;
};

}  // namespace sloop::qwen_drive
