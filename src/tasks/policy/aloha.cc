#include "tasks/policy/aloha.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace sloop {
namespace {

constexpr std::array kMirroredJoints = {1, 2, 8, 9};
constexpr std::array kGrippers = {6, 13};

struct Travel {
  double closed;
  double open;

  [[nodiscard]] double share_of(double value) const { return (value - closed) / (open - closed); }
};

constexpr Travel kFingerMetres{0.01844, 0.058};
constexpr Travel kTrainedRadians{0.5476, 1.6296};
constexpr Travel kCommandedRadians{-0.6213, 1.491};
// The linkage from the servo to a finger.
constexpr double kHornMetres = 0.022;
constexpr double kLinkMetres = 0.036;

void mirror_joints(std::span<double> row) {
  for (const int joint : kMirroredJoints) {
    row[joint] = -row[joint];
  }
}

}  // namespace

void adapt_aloha_state(std::span<double> state) {
  mirror_joints(state);
  for (const int gripper : kGrippers) {
    const double finger = std::lerp(kFingerMetres.closed, kFingerMetres.open, state[gripper]);
    const double sine = (kHornMetres * kHornMetres + finger * finger - kLinkMetres * kLinkMetres) /
                        (2 * kHornMetres * finger);
    state[gripper] = kTrainedRadians.share_of(std::asin(std::clamp(sine, -1.0, 1.0)));
  }
}

void restore_aloha_action(std::span<double> action) {
  mirror_joints(action);
  for (const int gripper : kGrippers) {
    action[gripper] = kCommandedRadians.share_of(action[gripper] + kTrainedRadians.closed);
  }
}

}  // namespace sloop
