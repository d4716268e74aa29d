#include "models/wall_oss/network.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <numbers>

#include "models/blocks/attention.h"
#include "models/blocks/mlp.h"
#include "models/policy/host_dense.h"

namespace sloop::wall_oss {
namespace {

constexpr const char* kEndsPrefix = "action_preprocessor.";
// Frequencies from 1 down to 1 / 10,000.
constexpr TimePeriods kWallPeriods{2 * std::numbers::pi, 2e4 * std::numbers::pi};
constexpr double kLeastRemainingTime = 0.05;

Module end_module(const char* name, int rows) {
  return {kEndsPrefix + std::string(name), rows};
}

// The network's own, which count upwards.
std::vector<double> rising_times(const RobotShape& robot) {
  std::vector<double> times = flow_times(robot.steps);
  for (double& time : times) {
    time = robot.travel * (1 - time);
  }
  return times;
}

// w2([w1([actions, mask]), time]) is linear. This gives its result for each column of the actions
// alone, and then for the mask with each time.
HostRows fold_inputs(const NetworkShape& shape, const RobotShape& robot,
                     const WeightSource& source) {
  const int columns = robot.action_columns();
  const int hidden = shape.experts[1].hidden;
  const std::vector<double> times = rising_times(robot);
  HostRows rows(columns + times.size(), std::vector<float>(columns));
  for (int index = 0; index < std::ssize(rows); ++index) {
    std::vector<float>& row = rows[index];
    if (shape.takes_masks) {
      row.insert(row.end(), robot.action_mask.begin(), robot.action_mask.end());
    }
    if (index < columns) {
      std::ranges::fill(row, 0.0F);
      row[index] = 1;
    }
  }
  rows = multiply_on_host(source, end_module("w1", hidden).name, hidden, rows);
  for (int index = 0; index < std::ssize(rows); ++index) {
    const std::vector<float> features =
        index < columns ? std::vector<float>(hidden)
                        : time_features(times[index - columns], hidden, kWallPeriods);
    rows[index].insert(rows[index].end(), features.begin(), features.end());
  }
  return multiply_on_host(source, end_module("w2", hidden).name, hidden, rows);
}

// A masked column moves in a straight line to its resting value.
std::vector<float> velocity_terms(const NetworkShape& shape, const RobotShape& robot) {
  const size_t columns = robot.action_mask.size();
  std::vector<float> terms;
  for (const double time : rising_times(robot)) {
    terms.resize(terms.size() + 3 * columns);
    float* const gains = &terms[terms.size() - 3 * columns];
    float* const shifts = gains + columns;
    float* const pulls = shifts + columns;
    for (size_t column = 0; column < columns; ++column) {
      if (robot.action_mask[column] == 0) {
        pulls[column] = static_cast<float>(-1 / (1 - time));
        shifts[column] = -pulls[column] * robot.resting_actions[column];
      } else if (shape.predicts_end) {
        gains[column] = static_cast<float>(1 / std::max(1 - time, kLeastRemainingTime));
        pulls[column] = -gains[column];
      } else {
        gains[column] = 1;
      }
    }
  }
  return terms;
}

}  // namespace

ActionEnds::ActionEnds(const NetworkShape& shape, const RobotShape& robot, ModelBuilder& builder) {
  const int columns = robot.action_columns();
  const int hidden = shape.experts[1].hidden;
  const HostRows results = fold_inputs(shape, robot, builder.source());
  for (int output = 0; output < hidden; ++output) {
    for (int column = 0; column < columns; ++column) {
      folded_.push_back(results[column][output]);
    }
  }
  const MatrixPart part{.rows = hidden, .data = folded_.data(), .type = ScalarType::f32};
  const Matrix* weight =
      builder.matrix({.parts = {part}, .columns = columns}, MatrixUse::projection);
  for (const std::vector<float>& bias : std::span(results).subspan(columns)) {
    inputs_.push_back(
        {.weight = weight, .bias = builder.constant(bias), .epilogue = Epilogue::silu});
  }
  mixer_ = {.weight = builder.matrix({end_module("w3", hidden)}, hidden)};
  output_ = {.norm = load_norm(builder, "model.norms.1", hidden, shape.norm_style),
             .weight = builder.matrix({end_module("action_proj_back", columns)}, hidden)};
  terms_ = place_table(builder, velocity_terms(shape, robot), columns);
  rounded_ = builder.activations(Activation::projected, columns);
  mixed_ = builder.activations(Activation::mixed, hidden);
}

void ActionEnds::enter(const Pass& pass, int time, const Tensor& actions,
                       const Tensor& residual) const {
  const Tensor rounded = rounded_.first_rows(actions.rows);
  const Tensor mixed = mixed_.first_rows(actions.rows);
  pass.backend.multiply_add({.input = actions, .output = rounded});
  inputs_.at(time).apply(pass, rounded, mixed);
  mixer_.apply(pass, mixed, residual);
}

void ActionEnds::leave(const Pass& pass, int time, const Tensor& residual, const Tensor& actions,
                       const Tensor& velocity) const {
  const auto term = [&](int index) { return terms_.slice_rows(3 * time + index, 1); };
  output_.apply(pass, residual, velocity);
  pass.backend.multiply_add(
      {.input = velocity, .factors = term(0), .addend = term(1), .output = velocity});
  pass.backend.multiply_add(
      {.input = actions, .factors = term(2), .addend = velocity, .output = velocity});
}

WallNetwork::WallNetwork(const NetworkShape& shape, const RobotShape& robot, ModelBuilder& builder)
    : tower_(builder, shape.vision),
      table_(builder.matrix({{"model.embed_tokens", shape.vocabulary}}, shape.experts[0].hidden,
                            MatrixUse::embedding)),
      prompt_blocks_(build_expert(shape, 0, builder)),
      action_blocks_(build_expert(shape, 1, builder)),
      ends_(shape, robot, builder),
      state_outputs_(shape.state_outputs),
      prompt_residual_(builder.activations(Activation::residual, shape.experts[0].hidden)),
      action_residual_(builder.activations(Activation::residual, shape.experts[1].hidden)) {
  if (robot.state_columns > 0) {
    state_input_ = {.weight = builder.matrix({end_module("propri_proj", state_outputs_)},
                                             robot.state_columns * (shape.takes_masks ? 2 : 1))};
    embedded_state_ = place_floats(builder, 1, shape.experts[0].hidden);
  }
}

WallNetwork::Blocks WallNetwork::build_expert(const NetworkShape& shape, int expert,
                                              ModelBuilder& builder) {
  constexpr std::array kAttentionNorms = {"input_layernorms.0", "input_layernorms.1"};
  constexpr std::array kMlpNorms = {"post_attention_layernorms.0", "post_attention_layernorms.1"};
  const auto own = [&](const char* name) {
    return fmt::format("{}_proj_experts.{}", name, expert);
  };
  AttentionConfig attention{.geometry = shape.heads,
                            .rope = shape.rope.place(builder),
                            .input_bias = true,
                            .norm = kAttentionNorms.at(expert),
                            .inputs = {own("q"), own("k"), own("v")},
                            .output = own("o")};
  MlpConfig mlp{.width = shape.experts.at(expert).mlp_width,
                .norm = kMlpNorms.at(expert),
                .module = fmt::format("moe.experts.{}", expert)};
  // The authors' code reads both the joined matrices and the separate ones.
  if (builder.source().has(fmt::format("model.layers.0.self_attn.{}.weight", own("qkv")))) {
    attention.inputs = {own("qkv")};
  }
  if (builder.source().has(fmt::format("model.layers.0.{}.gate_up_proj.weight", mlp.module))) {
    mlp.inputs = {"gate_up_proj"};
  }

  Blocks blocks;
  for (int index = 0; index < shape.layers; ++index) {
    const Layer layer{.builder = builder,
                      .prefix = fmt::format("model.layers.{}.", index),
                      .hidden = shape.experts.at(expert).hidden,
                      .norm_style = shape.norm_style,
                      .index = index};
    if (expert == 1) {
      attention.borrowed_cache = shape.vision.layers + index;
    }
    blocks.push_back(std::make_unique<AttentionBlock>(layer, attention));
    // Of the prompt's last layer, only the keys and values are used.
    if (expert == 1 || index + 1 < shape.layers) {
      blocks.push_back(std::make_unique<MlpBlock>(layer, mlp));
    }
  }
  return blocks;
}

void WallNetwork::prepare(const Pass& chunk, const Tensor& state) const {
  if (state_input_.weight != nullptr) {
    state_input_.apply(chunk, state, embedded_state_.first_columns(state_outputs_));
  }
}

void WallNetwork::read_prompt(const Pass& prompt, RowIndices state_row) const {
  const Tensor residual = prompt_residual_.first_rows(prompt.batch.shape.rows);
  prompt.backend.embed({.batch = prompt.batch, .table = table_, .output = residual});
  prompt.backend.gather_rows({.source = prompt.media->levels[0],
                              .indices = {.data = prompt.media->indices},
                              .output = residual});
  if (state_input_.weight != nullptr) {
    prompt.backend.gather_rows(
        {.source = embedded_state_, .indices = state_row, .output = residual});
  }
  for (const auto& block : prompt_blocks_) {
    block->forward(prompt, residual);
  }
}

void WallNetwork::predict(const Pass& chunk, int time, const Tensor& actions,
                          const Tensor& velocity) const {
  const Tensor residual = action_residual_.first_rows(actions.rows);
  ends_.enter(chunk, time, actions, residual);
  for (const auto& block : action_blocks_) {
    block->forward(chunk, residual);
  }
  ends_.leave(chunk, time, residual, actions, velocity);
}

}  // namespace sloop::wall_oss
