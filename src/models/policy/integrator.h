#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "models/policy/input.h"
#include "ops/memory.h"

namespace sloop {

struct FlowSchedule {
  int rows = 0;  // Of a chunk.
  int columns = 0;
  int steps = 0;
  // The change in the network's own time from noise to actions: 1 where it counts upwards.
  double travel = -1;
};

enum class FlowPath : uint8_t { cold, warm, guided };

// A chunk on the device, and the Euler steps that take it from noise to actions.
class FlowIntegrator {
 public:
  // `time` is an index into flow_times(). Both tensors are F32 [rows, columns].
  using Predict = std::function<void(int time, const Tensor& actions, const Tensor& velocity)>;

  FlowIntegrator(Backend& backend, const FlowSchedule& schedule)
      : backend_(backend), schedule_(schedule) {}

  [[nodiscard]] size_t bytes() const;
  void load();

  // Takes the start and any guidance. Each path needs a recording of its own.
  FlowPath upload(const NetworkInput& input);
  // It calls nothing but ops and `predict`.
  void integrate(FlowPath path, const Predict& predict) const;
  [[nodiscard]] std::vector<float> download() const;

 private:
  [[nodiscard]] int term_rows() const { return 3 * schedule_.steps * schedule_.rows; }

  Backend& backend_;
  FlowSchedule schedule_;
  DeviceTensor actions_;
  DeviceTensor velocity_;
  DeviceTensor step_lengths_;  // A row for a cold step, and one for a warm step.
  DeviceTensor guided_terms_;
};

}  // namespace sloop
