#pragma once

// What the host works out before the network is built: one robot's layers, and all that depends on
// the flow's time alone.

#include <vector>

#include "models/blocks/block.h"
#include "models/groot/shape.h"
#include "models/policy/host_dense.h"

namespace sloop::groot {

// One robot's share of a layer that the checkpoint holds for each.
struct RobotLayer {
  std::vector<float> weight;  // [outputs, inputs], where the checkpoint has [inputs, outputs].
  std::vector<float> bias;

  // The layer must outlive the builder.
  [[nodiscard]] Projection place(ModelBuilder& builder, Epilogue epilogue) const;
};

// The rows of a HostRows are the times of flow_times().
struct Constants {
  Constants(const NetworkShape& shape, const WeightSource& source, int robot, int steps);

  RobotLayer state_input;
  RobotLayer state_output;
  RobotLayer action_input;
  RobotLayer action_mixer;  // Less the columns that take the time.
  HostRows mixer_biases;    // With what those columns give.
  RobotLayer action_output;
  RobotLayer decoder_input;
  RobotLayer decoder_output;
  std::vector<HostRows> modulations;  // For each block of the denoiser: scales, then shifts.
  HostRows final_modulations;         // Likewise.
};

}  // namespace sloop::groot
