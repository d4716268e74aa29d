#include "tasks/policy/groot/overlap.h"

#include <algorithm>
#include <cmath>

namespace sloop::groot {
namespace {

// A whole chunk that starts with `rows` of those, the last of which repeats if they are too few.
std::vector<float> pad_previous(const Contract& contract, std::span<const float> rest, int columns,
                                int rows, size_t size) {
  std::vector<float> chunk(size);
  const ptrdiff_t last = std::ssize(rest) / columns - 1;
  for (ptrdiff_t row = 0; row < rows; ++row) {
    std::copy_n(&rest[std::min(row, last) * columns], contract.actions.width(),
                &chunk[row * columns]);
  }
  return chunk;
}

}  // namespace

void start_warm(const Contract& contract, std::span<const float> rest, int columns,
                NetworkInput& input) {
  const std::vector<float> previous =
      pad_previous(contract, rest, columns, contract.flow.horizon, input.start.size());
  for (size_t index = 0; index < previous.size(); ++index) {
    input.start[index] = std::lerp(previous[index], input.start[index], float{kWarmStartTime});
  }
  input.is_warm = true;
}

void hold_previous(const Contract& contract, std::span<const float> rest, int columns, int delay,
                   double ramp_rate, NetworkInput& input) {
  const int rows = std::min(contract.chunking.rows, static_cast<int>(rest.size()) / columns);
  Guidance guidance{.previous = pad_previous(contract, rest, columns, rows, input.start.size()),
                    .weights = std::vector<float>(input.start.size() / columns),
                    .only_slows = true};
  std::copy_n(guidance.previous.begin(), rows * columns, input.start.begin());
  for (int row = 0; row < rows; ++row) {
    const double share = row < delay ? 0 : (row - delay + 1.0) / (rows - delay + 1);
    guidance.weights[row] =
        static_cast<float>(1 - std::expm1(-ramp_rate * share) / std::expm1(-ramp_rate));
  }
  input.guidance = std::move(guidance);
}

}  // namespace sloop::groot
