#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "engine/profile/op_costs.h"
#include "ops/backend.h"

namespace sloop {

// One call of an op. It can be repeated for as long as its buffers last.
struct OpCall {
  std::string name;  // Calls of one name have one shape.
  std::function<void()> run;
  std::function<OpCost()> cost;  // Of its last run. Empty for an op that is too small to count.
  std::optional<Linear> linear;
};

// Passes everything on to a device, and on request keeps the ops that ran.
class ProfilingBackend : public Backend {
 public:
  static std::unique_ptr<ProfilingBackend> around(std::unique_ptr<Backend> device);

  virtual void keep_calls(bool keeps) = 0;
  // Those kept since the last time, in order.
  virtual std::vector<OpCall> take_calls() = 0;
  // Seconds that the calls take one after another, as in a step.
  virtual double time(const std::vector<OpCall>& calls) = 0;
};

}  // namespace sloop
