#include "ops/reference/rowwise.h"

#include <algorithm>
#include <cmath>
#include "ops/reference/activations.h"

namespace sloop::reference {
namespace {

double exact_curve(const ApplyCurve& op, double x) {
  if (op.curve == Curve::soft_cap) {
    return op.bounds.most * std::tanh(x / op.bounds.most);
  }
  const double held = std::clamp<double>(x, op.bounds.least, op.bounds.most);
  return op.curve == Curve::clamp ? held : gelu_tanh(held);
}

}  // namespace

std::vector<float> add_normalized(const AddNormalized& op) {
  const int width = op.input.columns / op.groups;
  std::vector<float> result;
  for (int row = 0; row < op.input.rows; ++row) {
    for (int first = 0; first < op.input.columns; first += width) {
      const float* input = op.input.row<float>(row) + first;
      const float* before = op.output.row<float>(row) + first;
      double squares = 0;
      for (int column = 0; column < width; ++column) {
        squares += double{input[column]} * input[column];
      }
      const double root = std::sqrt(squares / width + op.norm.epsilon);
      for (int column = 0; column < width; ++column) {
        result.push_back(static_cast<float>(double{op.kept} * before[column] +
                                            input[column] / root * op.norm.weight[column]));
      }
    }
  }
  return result;
}

std::vector<float> apply_curve(const ApplyCurve& op) {
  std::vector<float> result;
  for (int row = 0; row < op.input.rows; ++row) {
    for (int column = 0; column < op.input.columns; ++column) {
      const double factor = op.factors.data == nullptr ? 1 : op.factors.row<float>(row)[column];
      result.push_back(
          static_cast<float>(exact_curve(op, op.input.row<float>(row)[column]) * factor));
    }
  }
  return result;
}

}  // namespace sloop::reference
