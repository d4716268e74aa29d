#include "models/groot/constants.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "models/policy/flow.h"

namespace sloop::groot {
namespace {

constexpr int kTimestepFeatures = 256;
constexpr double kLongestWave = 10000;

class RobotReader {
 public:
  RobotReader(const NetworkShape& shape, const WeightSource& source, int robot)
      : shape_(shape), source_(source), robot_(robot) {}

  // It keeps `count` of the inputs, from `first` on.
  [[nodiscard]] RobotLayer read(const char* module, int inputs, int outputs, int first = 0,
                                std::optional<int> count = {}) const {
    const std::string name = shape_.head_prefix() + module;
    const int kept = count.value_or(inputs);
    const MatrixSource stored{
        .parts = {source_.stacked(name + ".W", shape_.robots, inputs, outputs)},
        .columns = outputs};
    RobotLayer layer{.weight = std::vector<float>(static_cast<size_t>(outputs) * kept)};
    std::vector<float> row(outputs);
    for (int input = 0; input < kept; ++input) {
      stored.read_row(robot_ * inputs + first + input, row);
      for (size_t output = 0; output < row.size(); ++output) {
        layer.weight[output * kept + input] = row[output];
      }
    }
    const std::vector<float> biases =
        source_.values(name + ".b", {shape_.robots, outputs}, {.deviation = 0.1F});
    const auto own = biases.begin() + ptrdiff_t{robot_} * outputs;
    layer.bias.assign(own, own + outputs);
    return layer;
  }

 private:
  const NetworkShape& shape_;
  const WeightSource& source_;
  int robot_;
};

// The network's own time counts whole buckets, upwards from 0 at noise.
std::vector<int> bucket_times(int steps, int buckets) {
  std::vector<int> times(steps);
  for (int step = 0; step < steps; ++step) {
    times[step] = static_cast<int>(static_cast<double>(step) / steps * buckets);
  }
  times.push_back(static_cast<int>((1 - kWarmStartTime) * buckets));
  return times;
}

// All the sines, then all the cosines. Pair `slowest` would have the longest wave.
std::vector<float> waves(int time, int width, int slowest) {
  const int pairs = width / 2;
  std::vector<float> values(width);
  for (int pair = 0; pair < pairs; ++pair) {
    const double angle = time * std::pow(kLongestWave, -static_cast<double>(pair) / slowest);
    values[pair] = static_cast<float>(std::sin(angle));
    values[pairs + pair] = static_cast<float>(std::cos(angle));
  }
  return values;
}

std::vector<float> swap_halves(std::vector<float> values) {
  std::ranges::rotate(values, values.begin() + std::ssize(values) / 2);
  return values;
}

std::vector<float> apply_layer(const RobotLayer& layer, const std::vector<float>& input) {
  std::vector<float> outputs = layer.bias;
  auto weights = layer.weight.begin();
  for (float& output : outputs) {
    output += std::transform_reduce(input.begin(), input.end(), weights, 0.0F);
    weights += std::ssize(input);
  }
  return outputs;
}

}  // namespace

Projection RobotLayer::place(ModelBuilder& builder, Epilogue epilogue) const {
  const MatrixPart part{
      .rows = static_cast<int>(bias.size()), .data = weight.data(), .type = ScalarType::f32};
  const MatrixSource matrix{.parts = {part},
                            .columns = static_cast<int>(weight.size() / bias.size())};
  return {.weight = builder.matrix(matrix, MatrixUse::projection),
          .bias = builder.constant(bias),
          .epilogue = epilogue};
}

Constants::Constants(const NetworkShape& shape, const WeightSource& source, int robot, int steps) {
  const RobotReader reader(shape, source, robot);
  const int width = shape.denoiser.width();
  state_input = reader.read("state_encoder.layer1", shape.state_columns, shape.robot_width);
  state_output = reader.read("state_encoder.layer2", shape.robot_width, width);
  action_input = reader.read("action_encoder.W1", shape.chunk_columns, width);
  action_mixer = reader.read("action_encoder.W2", 2 * width, width, 0, width);
  const RobotLayer time_mixer = reader.read("action_encoder.W2", 2 * width, width, width, width);
  action_output = reader.read("action_encoder.W3", width, width);
  decoder_input = reader.read("action_decoder.layer1", shape.robot_width, shape.robot_width);
  decoder_output = reader.read("action_decoder.layer2", shape.robot_width, shape.chunk_columns);

  HostRows conditions;
  for (const int time : bucket_times(steps, shape.time_buckets)) {
    mixer_biases.push_back(apply_layer(time_mixer, waves(time, width, width / 2)));
    conditions.push_back(swap_halves(waves(time, kTimestepFeatures, kTimestepFeatures / 2 - 1)));
  }
  const std::string model = shape.head_prefix() + "model.";
  for (const char* layer : {"linear_1", "linear_2"}) {
    conditions = silu_on_host(dense_on_host(
        source, model + "timestep_encoder.timestep_embedder." + layer, width, conditions));
  }
  for (int index = 0; index < shape.denoiser.layers; ++index) {
    modulations.push_back(
        dense_on_host(source, shape.denoiser_block(index) + "norm1.linear", 2 * width, conditions));
  }
  // This one alone stores its shifts first.
  final_modulations = dense_on_host(source, model + "proj_out_1", 2 * width, conditions);
  std::ranges::transform(final_modulations, final_modulations.begin(), swap_halves);
}

}  // namespace sloop::groot
