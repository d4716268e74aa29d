#include "tasks/policy/qwen_drive/scene.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/error.h"

namespace sloop::qwen_drive {
namespace {

int command_of(std::span<const double> state) {
  const double command = state.back();
  if (command != 0 && command != 1 && command != 2) {
    fail("\"nav_command\" is {}, but must be 0 for straight on, 1 for left or 2 for right",
         command);
  }
  return static_cast<int>(command);
}

}  // namespace

double wrap_heading(double radians) {
  constexpr double kCircle = 2 * std::numbers::pi;
  return radians - kCircle * std::floor(radians / kCircle + 0.5);
}

std::vector<std::string> scene_image_keys() {
  std::vector<std::string> keys;
  for (const char* view : {"front", "front_left", "front_right"}) {
    for (int frame = 0; frame < kFramesOfView; ++frame) {
      keys.push_back(fmt::format("images/{}/{}", view, frame));
    }
  }
  return keys;
}

std::vector<std::pair<std::string, int>> scene_state_keys(int history_points) {
  return {{"history", history_points * kPoseColumns},
          {"history_velocity", history_points * kDynamicsColumns},
          {"history_acceleration", history_points * kDynamicsColumns},
          {"ego_velocity", kDynamicsColumns},
          {"ego_acceleration", kDynamicsColumns},
          {"driving_command", kStatusColumns - 2 * kDynamicsColumns},
          {"nav_command", 1}};
}

std::vector<double> normalize_scene(std::span<const double> state, int history_points,
                                    const PoseScale& scale) {
  std::vector normalized(state.begin(), state.end());
  for (int index = 0; index < history_points * kPoseColumns; ++index) {
    const int column = index % kPoseColumns;
    const double distance = state[index] - state[column];
    normalized[index] = (column == 2 ? wrap_heading(distance) : distance) / scale[column];
  }
  return normalized;
}

std::vector<float> car_inputs(std::span<const double> normalized, const DriveShape& shape) {
  const ptrdiff_t width = most_car_columns(shape);
  std::vector<float> rows(static_cast<int>(CarInput::count) * width);
  const auto row = [&](CarInput input) { return rows.begin() + static_cast<int>(input) * width; };
  const int command = command_of(normalized);
  // The oldest pose is now the origin, and is left out.
  std::span<const double> rest = normalized.subspan(kPoseColumns);
  const auto move_to = [&](CarInput input, int count) {
    std::ranges::copy(std::exchange(rest, rest.subspan(count)).first(count), row(input));
  };
  const int poses = car_columns(shape, CarInput::poses) - kCommands;
  move_to(CarInput::poses, poses);
  for (const CarInput input : {CarInput::velocities, CarInput::accelerations, CarInput::status}) {
    move_to(input, car_columns(shape, input));
  }
  row(CarInput::poses)[poses + command] = 1;
  row(CarInput::command)[command] = 1;
  return rows;
}

// These are the words of the training, down to the full-width colon.
std::string describe_scene(std::span<const double> state, int history_points) {
  constexpr std::array<const char*, kFramesOfView> kTimes = {"1.5", "1.0", "0.5", "0"};
  constexpr std::array<const char*, kCommands> kWords = {"GO STRAIGHT", "TURN LEFT", "TURN RIGHT"};
  std::string text =
      "The input images are organized by camera view. Each view contains 4 temporal frames "
      "captured at 0.5s intervals (frame 0 at t-1.5s, frame 3 is the current frame at t=0s).\n"
      "1. Historical trajectories (x, y, heading) in the current frame's ego coordinate system. "
      "Positive x points forward, positive y points left, and a positive heading indicates a left "
      "turn\uff1a\n";
  const size_t stride = (history_points - 1) / (kFramesOfView - 1);
  for (size_t frame = 0; frame < kTimes.size(); ++frame) {
    const std::span pose = state.subspan(frame * stride * kPoseColumns, kPoseColumns);
    text += fmt::format(" -t-{}s: ({:.4f});\n", kTimes[frame], fmt::join(pose, ", "));
  }
  return text + fmt::format("2. Active navigation command: [{}]", kWords[command_of(state)]);
}

void write_scene(QwenPrompt& prompt, std::span<const Frame> frames, int block,
                 std::string_view instruction) {
  constexpr std::array<const char*, kViews> kLabels = {"<FRONT VIEW>", "<FRONT LEFT VIEW>",
                                                       "<FRONT RIGHT VIEW>"};
  prompt.begin_turn("user");
  prompt.add_text("\n");
  for (size_t index = 0; index < frames.size(); ++index) {
    if (index % kFramesOfView == 0) {
      prompt.add_text(kLabels.at(index / kFramesOfView));
    }
    prompt.add_text(fmt::format("frame: {}", index % kFramesOfView));
    prompt.add_picture(frames[index], block);
  }
  prompt.add_text(instruction);
  prompt.end_turn();
  prompt.begin_turn("assistant");
  prompt.add_text("\n");
}

}  // namespace sloop::qwen_drive
