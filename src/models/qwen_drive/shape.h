#pragma once

#include <cstdint>

#include "models/blocks/rope.h"
#include "models/vision/patches.h"

namespace sloop::qwen_drive {

inline constexpr int kPoseColumns = 3;      // Forward, left, and the heading.
inline constexpr int kDynamicsColumns = 2;  // Of a velocity or an acceleration.
inline constexpr int kCommands = 3;         // Straight on, left, right.
inline constexpr int kStatusColumns = 8;

// From config.json. It refuses the options that are not implemented.
struct DriveShape {
  explicit DriveShape(const Config& config);

  static Config published_config();

  Config vlm;  // The config of a whole Qwen3.5.
  Patching patching;
  int vision_layers = 0;
  int vlm_width = 0;
  int vocabulary = 0;

  // Of the planner.
  int layers = 0;
  int layers_per_cache = 0;  // That attend to one layer of the decoder.
  int hidden = 0;
  int mlp_width = 0;
  AttentionGeometry heads;
  RopeTable rope;
  float norm_epsilon = 0;
  int time_features = 0;
  double time_scale = 0;
  int frequencies = 0;  // Of the Fourier features of each coordinate.
  double highest_frequency = 0;

  int most_points = 0;
  int history_points = 0;
  double least_remaining_time = 0;
};

// The rows of the planner's state, each with its own number of columns.
enum class CarInput : uint8_t { poses, velocities, accelerations, command, status, count };
int car_columns(const DriveShape& shape, CarInput input);
int most_car_columns(const DriveShape& shape);

}  // namespace sloop::qwen_drive
