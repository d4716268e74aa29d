#include "models/qwen_drive/queries.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numbers>

#include "models/encoders/layers.h"
#include "models/policy/flow.h"
#include "models/policy/host_dense.h"
#include "models/qwen_drive/weights.h"

namespace sloop::qwen_drive {
namespace {

constexpr int kFusedParts = 7;
constexpr double kFullTurn = 2 * std::numbers::pi;

std::string planner_name(const std::string& module) {
  return std::string(kPlannerPrefix) + module;
}

Perceptron load_perceptron(ModelBuilder& builder, const std::string& module, int hidden,
                           int columns) {
  return {load_dense(builder, {planner_name(module + ".0"), hidden}, columns, Epilogue::silu),
          load_dense(builder, {planner_name(module + ".2"), hidden}, hidden),
          builder.activations(Activation::mixed, hidden)};
}

Tensor car_row(const Tensor& state, CarInput input, const Projection& reader) {
  return state.slice_rows(static_cast<int>(input), 1).first_columns(reader.weight->columns());
}

// The first layer of time_mlp, for each step.
HostRows inner_times(const DriveShape& shape, PlanSize size, const WeightSource& source) {
  const TimePeriods periods{kFullTurn / shape.time_scale, 1e4 * kFullTurn / shape.time_scale};
  HostRows features(size.steps);
  for (int step = 0; step < size.steps; ++step) {
    features[step] = time_features(size.time(step), shape.time_features, periods);
  }
  return silu_on_host(dense_on_host(source, planner_name("time_mlp.0"), shape.hidden, features));
}

// Training took these from torch.logspace() in BF16 on a GPU, which rounds each step of the way,
// and counts the upper half down from the end. That moves a feature by up to a radian.
float fourier_frequency(const DriveShape& shape, int index) {
  const auto rounded = [](double value) -> double {
    return bf16_to_float(float_to_bf16(static_cast<float>(value)));
  };
  const double last = rounded(std::log10(shape.highest_frequency));
  const double step = rounded(last / (shape.frequencies - 1));
  const double exponent = index < shape.frequencies / 2
                              ? rounded(step * index)
                              : rounded(last - rounded(step * (shape.frequencies - 1 - index)));
  return static_cast<float>(rounded(std::pow(10, exponent)));
}

void append_rows(std::vector<float>& values, const HostRows& rows) {
  for (const std::vector<float>& row : rows) {
    values.insert(values.end(), row.begin(), row.end());
  }
}

}  // namespace

void Perceptron::apply(const Pass& pass, const Tensor& input, const Tensor& output) const {
  first.apply(pass, input, inner.first_rows(input.rows));
  second.apply(pass, inner.first_rows(input.rows), output);
}

WaypointQueries::WaypointQueries(const DriveShape& shape, PlanSize size, ModelBuilder& builder)
    : size_(size),
      point_input_(
          load_dense(builder, {planner_name("trajectory_proj"), shape.hidden}, kPoseColumns)),
      fusion_(load_perceptron(builder, "query_fusion", shape.hidden, kFusedParts * shape.hidden)),
      joined_(builder.activations(Activation::projected, kFusedParts * shape.hidden)) {
  constexpr std::array kEncoders = {"history_encoder", "history_velocity_encoder",
                                    "history_acceleration_encoder"};
  for (size_t index = 0; index < histories_.size(); ++index) {
    histories_[index] = load_perceptron(builder, kEncoders[index], shape.hidden,
                                        car_columns(shape, static_cast<CarInput>(index)));
  }
  place_parts(shape, builder);
  place_fourier(shape, builder);
}

// The rows are each waypoint's projection, each one's Fourier features and the three histories,
// which calls write; and then each step's time and each waypoint's embedding.
void WaypointQueries::place_parts(const DriveShape& shape, ModelBuilder& builder) {
  const int points = size_.points;
  const int histories = 2 * points;
  const int times = histories + static_cast<int>(histories_.size());
  const int embeddings = times + size_.steps;
  std::vector<float> values(static_cast<size_t>(times) * shape.hidden);
  append_rows(values, dense_on_host(builder.source(), planner_name("time_mlp.2"), shape.hidden,
                                    inner_times(shape, size_, builder.source())));
  append_rows(values, {builder.read(planner_name("waypoint_embed.weight"),
                                    {shape.most_points, shape.hidden}, {.deviation = 1})});
  parts_ = place_table(builder, values, shape.hidden);

  std::vector<int32_t> fused;
  for (int step = 0; step < size_.steps; ++step) {
    for (int point = 0; point < points; ++point) {
      fused.insert(fused.end(), {point, points + point, times + step, histories, embeddings + point,
                                 histories + 1, histories + 2});
    }
  }
  fused_ = builder.constant(fused);
}

// The weights take a coordinate's sines and then its cosines, coordinate by coordinate. Here the
// three coordinates lie side by side for each feature.
void WaypointQueries::place_fourier(const DriveShape& shape, ModelBuilder& builder) {
  const int features = 2 * shape.frequencies;
  const int columns = features * kPoseColumns;
  const Module first{planner_name("fourier_encoder.net.0"), shape.hidden};
  MatrixPart weight = builder.source().matrix(first.weight(), first.rows, columns);
  std::vector<float> turns;
  std::vector<float> phases;
  for (int column = 0; column < columns; ++column) {
    const int feature = column / kPoseColumns;
    weight.column_order.push_back(column % kPoseColumns * features + feature);
    turns.push_back(
        static_cast<float>(kFullTurn * fourier_frequency(shape, feature % shape.frequencies)));
    phases.push_back(feature < shape.frequencies ? 0 : static_cast<float>(kFullTurn / 4));
  }
  fourier_ = {
      {.weight = builder.matrix({.parts = {weight}, .columns = columns}, MatrixUse::projection),
       .bias = builder.bias({first}),
       .epilogue = Epilogue::silu},
      load_dense(builder, {planner_name("fourier_encoder.net.2"), shape.hidden}, shape.hidden),
      builder.activations(Activation::mixed, shape.hidden)};
  turns_ = place_table(builder, turns, columns);
  phases_ = place_table(builder, phases, columns);
  features_ = builder.activations(Activation::projected, columns);

  std::vector<int32_t> copies;
  for (int32_t point = 0; point < size_.points; ++point) {
    copies.insert(copies.end(), features, point);
  }
  copies_ = {.data = builder.constant(copies), .taps = features};
}

void WaypointQueries::prepare(const Pass& pass, const Tensor& state) const {
  for (int index = 0; index < std::ssize(histories_); ++index) {
    const Perceptron& encoder = histories_[index];
    encoder.apply(pass, car_row(state, static_cast<CarInput>(index), encoder.first),
                  parts_.slice_rows(2 * size_.points + index, 1));
  }
}

void WaypointQueries::embed(const Pass& pass, int step, const Tensor& points,
                            const Tensor& residual) const {
  const int rows = size_.points;
  const Tensor features = features_.first_rows(rows);
  const Tensor joined = joined_.first_rows(rows);
  pass.backend.gather_rows(
      {.source = points, .indices = copies_, .mode = Gather::join, .output = features});
  point_input_.apply(pass, features.first_columns(kPoseColumns), parts_.first_rows(rows));
  pass.backend.multiply_add(
      {.input = features, .factors = turns_, .addend = phases_, .output = features, .sine = true});
  fourier_.apply(pass, features, parts_.slice_rows(rows, rows));
  const RowIndices fused{.data = fused_ + ptrdiff_t{step} * rows * kFusedParts,
                         .taps = kFusedParts};
  pass.backend.gather_rows(
      {.source = parts_, .indices = fused, .mode = Gather::join, .output = joined});
  fusion_.apply(pass, joined, residual);
}

Conditions::Conditions(const DriveShape& shape, PlanSize size, ModelBuilder& builder)
    : steps_(size.steps),
      command_(load_dense(builder, {planner_name("nav_mlp.0"), shape.hidden}, kCommands,
                          Epilogue::silu)),
      status_(load_dense(builder, {planner_name("ego_mlp.0"), shape.hidden}, kStatusColumns,
                         Epilogue::silu)) {
  constexpr std::array kSecondLayers = {"nav_mlp.2", "ego_mlp.2", "time_mlp.2"};
  constexpr int kTerms = kSecondLayers.size();
  const int hidden = shape.hidden;
  second_layers_.resize(size_t{kTerms} * hidden * hidden);
  std::vector<float> bias(hidden);
  for (ptrdiff_t term = 0; term < kTerms; ++term) {
    const std::string module = planner_name(kSecondLayers[term]);
    const MatrixSource weight{
        .parts = {builder.source().matrix(module + ".weight", hidden, hidden)}, .columns = hidden};
    for (int row = 0; row < hidden; ++row) {
      weight.read_row(row,
                      std::span(second_layers_).subspan((row * kTerms + term) * hidden, hidden));
    }
    std::ranges::transform(bias, builder.read(module + ".bias", {hidden}, {.deviation = 0.1F}),
                           bias.begin(), std::plus());
  }
  const MatrixPart part{.rows = hidden, .data = second_layers_.data(), .type = ScalarType::f32};
  sum_ = {.weight =
              builder.matrix({.parts = {part}, .columns = kTerms * hidden}, MatrixUse::projection),
          .bias = builder.constant(bias),
          .epilogue = Epilogue::silu};

  std::vector<float> inner(size_t{2} * hidden);
  append_rows(inner, inner_times(shape, size, builder.source()));
  inner_ = place_table(builder, inner, hidden);
  std::vector<int32_t> rows;
  for (int32_t step = 0; step < steps_; ++step) {
    rows.insert(rows.end(), {0, 1, 2 + step});
  }
  inner_rows_ = {.data = builder.constant(rows), .taps = kTerms};
  joined_ = builder.activations(Activation::projected, kTerms * hidden);
  result_ = builder.activations(Activation::mixed, hidden);
}

Tensor Conditions::compute(const Pass& pass, const Tensor& state) const {
  const Tensor joined = joined_.first_rows(steps_);
  command_.apply(pass, car_row(state, CarInput::command, command_), inner_.slice_rows(0, 1));
  status_.apply(pass, car_row(state, CarInput::status, status_), inner_.slice_rows(1, 1));
  pass.backend.gather_rows(
      {.source = inner_, .indices = inner_rows_, .mode = Gather::join, .output = joined});
  sum_.apply(pass, joined, result_.first_rows(steps_));
  return result_.first_rows(steps_);
}

}  // namespace sloop::qwen_drive
