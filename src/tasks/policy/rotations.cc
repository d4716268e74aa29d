#include "tasks/policy/rotations.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace sloop {
namespace {

using Direction = std::array<double, 3>;

double dot_product(const Direction& left, std::span<const double, 3> right) {
  return std::inner_product(left.begin(), left.end(), right.begin(), 0.0);
}

}  // namespace

Rotation read_rotation(std::span<const double, 6> rows) {
  const auto unit = [&](Direction direction) {
    const double length = std::sqrt(dot_product(direction, direction));
    if (!(length > 1e-9)) {
      fail("[{}] are not the first two rows of a rotation", fmt::join(rows, ", "));
    }
    for (double& value : direction) {
      value /= length;
    }
    return direction;
  };
  const Direction first = unit({rows[0], rows[1], rows[2]});
  const double along = dot_product(first, rows.last<3>());
  const Direction second =
      unit({rows[3] - along * first[0], rows[4] - along * first[1], rows[5] - along * first[2]});
  const Direction third = {first[1] * second[2] - first[2] * second[1],
                           first[2] * second[0] - first[0] * second[2],
                           first[0] * second[1] - first[1] * second[0]};
  return {first, second, third};
}

void compose_poses(std::span<const double, 9> base, std::span<double, 9> pose) {
  const Rotation outer = read_rotation(base.last<6>());
  const Rotation inner = read_rotation(pose.last<6>());
  const Direction step = {pose[0], pose[1], pose[2]};
  for (size_t axis = 0; axis < 3; ++axis) {
    pose[axis] = base[axis] + dot_product(outer[axis], step);
    const Direction column = {inner[0][axis], inner[1][axis], inner[2][axis]};
    pose[3 + axis] = dot_product(outer[0], column);
    pose[6 + axis] = dot_product(outer[1], column);
  }
}

}  // namespace sloop
