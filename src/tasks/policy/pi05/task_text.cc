#include "tasks/policy/pi05/task_text.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <vector>

#include "base/error.h"
#include "text/jinja/strings.h"

namespace sloop {
namespace {

// 256 bins from -1 to 1. What lies below them was written as -1 in training.
int state_bin(double value) {
  return static_cast<int>(std::clamp(std::floor(128 * value) + 128, -1.0, 255.0));
}

}  // namespace

std::string clean_task(std::string_view task) {
  task = task.substr(0, jinja::skip_spaces_back(task, task.size()));
  std::string text(task.substr(jinja::skip_spaces(task, 0)));
  std::ranges::replace(text, '_', ' ');
  std::ranges::replace(text, '\n', ' ');
  return text;
}

std::string task_and_state(std::string_view task, std::span<const double> state,
                           const Contract& contract) {
  if (std::ssize(state) != contract.state.width() ||
      std::ranges::any_of(state, [](double value) { return std::isnan(value); })) {
    fail("the normalised state must be {} numbers", contract.state.width());
  }
  std::vector<int> bins(std::max(contract.state.width(), contract.padded_state_width),
                        state_bin(0));
  std::ranges::transform(state, bins.begin(), state_bin);
  return fmt::format("Task: {}, State: {};\n", clean_task(task), fmt::join(bins, " "));
}

}  // namespace sloop
