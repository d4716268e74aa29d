#pragma once

#include <span>
#include <vector>

#include "ops/linear.h"
#include "weights/matrix_source.h"

namespace sloop::reference {

// One row of the matrix as its format holds it.
std::vector<float> resident_row(const MatrixSource& source, int row);

// Applies a Norm, whose weight is in host memory, in place.
void normalize(const Norm& norm, std::span<double> values);

// The arguments of a Linear, in host memory.
struct LinearInputs {
  std::span<const float> input;  // Whole rows, densely packed.
  Norm norm;
  const MatrixSource* weight = nullptr;
  std::span<const float> bias;
  std::span<const float> gains;
  Epilogue epilogue = Epilogue::store;
  std::span<const float> residual;  // What the output holds before Epilogue::add.
  bool rounded = false;             // Whether the weight's InputRounding applies.
};

// Returns [rows, outputs.size()]: the chosen columns of the op's output.
std::vector<float> linear(const LinearInputs& op, std::span<const int> outputs);

}  // namespace sloop::reference
