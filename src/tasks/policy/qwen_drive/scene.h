#pragma once

// A driving scene, as Qwen-Drive takes it. The car's state is these values, joined:
//   history               [points, 3]  poses at 10 Hz in its present frame, oldest first
//   history_velocity      [points, 2]
//   history_acceleration  [points, 2]
//   ego_velocity [2], ego_acceleration [2], driving_command [4]
//   nav_command           0 for straight on, 1 for left, 2 for right

#include <array>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "models/qwen_drive/shape.h"
#include "tasks/policy/qwen_prompt.h"

namespace sloop::qwen_drive {

inline constexpr int kViews = 3;
inline constexpr int kFramesOfView = 4;  // The last is the present.

using PoseScale = std::array<double, kPoseColumns>;

// From -pi up to pi.
double wrap_heading(double radians);

std::vector<std::string> scene_image_keys();
// With the number of values of each.
std::vector<std::pair<std::string, int>> scene_state_keys(int history_points);

// The poses become distances from the oldest, in units of the scale. The rest stays as it is.
std::vector<double> normalize_scene(std::span<const double> state, int history_points,
                                    const PoseScale& scale);
// The rows of CarInput, from a normalised state.
std::vector<float> car_inputs(std::span<const double> normalized, const DriveShape& shape);

// The text that follows the frames, from a state that is not normalised.
std::string describe_scene(std::span<const double> state, int history_points);
// Adds the user's turn, and opens the assistant's.
void write_scene(QwenPrompt& prompt, std::span<const Frame> frames, int block,
                 std::string_view instruction);

}  // namespace sloop::qwen_drive
