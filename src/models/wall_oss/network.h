#pragma once

// WALL-OSS-0.5: Qwen2.5-VL, whose layers each have a second, smaller set of weights for actions.

#include <memory>
#include <vector>

#include "models/qwen_vision/expert_runner.h"
#include "models/wall_oss/shape.h"

namespace sloop::wall_oss {

// From actions to the expert's residual stream, and from that to their velocity.
class ActionEnds {
 public:
  ActionEnds(const NetworkShape& shape, const RobotShape& robot, ModelBuilder& builder);

  void enter(const Pass& pass, int time, const Tensor& actions, const Tensor& residual) const;
  void leave(const Pass& pass, int time, const Tensor& residual, const Tensor& actions,
             const Tensor& velocity) const;

 private:
  std::vector<float> folded_;       // What the matrix of `inputs_` is loaded from.
  std::vector<Projection> inputs_;  // For each time.
  Projection mixer_;
  Projection output_;
  // Three rows for each time: velocity = output * gain + shift + actions * pull.
  Tensor terms_;
  Tensor rounded_;
  Tensor mixed_;
};

class WallNetwork final : public qwen_vision::ExpertNetwork {
 public:
  WallNetwork(const NetworkShape& shape, const RobotShape& robot, ModelBuilder& builder);

  [[nodiscard]] const PatchNetwork& tower() const override { return tower_; }
  // The state is one row: the normalised values, and then any mask.
  void prepare(const Pass& chunk, const Tensor& state) const override;
  void read_prompt(const Pass& prompt, RowIndices state_row) const override;
  void predict(const Pass& chunk, int time, const Tensor& actions,
               const Tensor& velocity) const override;

 private:
  using Blocks = std::vector<std::unique_ptr<Block>>;

  static Blocks build_expert(const NetworkShape& shape, int expert, ModelBuilder& builder);

  qwen_vision::WindowedNetwork tower_;
  const Matrix* table_;
  Blocks prompt_blocks_;
  Blocks action_blocks_;
  ActionEnds ends_;
  Projection state_input_;  // Without a weight where the prompt spells the state.
  int state_outputs_;
  Tensor embedded_state_;  // Zeros follow those outputs.
  Tensor prompt_residual_;
  Tensor action_residual_;
};

}  // namespace sloop::wall_oss
