#pragma once

// Rotations in the six numbers that policies write them in: the first two rows of the matrix,
// which need be neither of unit length nor at right angles.

#include <array>
#include <span>

namespace sloop {

using Rotation = std::array<std::array<double, 3>, 3>;

// Fails if the two rows are parallel, or either is zero.
Rotation read_rotation(std::span<const double, 6> rows);

// A pose is a position and then a rotation. `pose` is relative to `base` before, and absolute
// after.
void compose_poses(std::span<const double, 9> base, std::span<double, 9> pose);

}  // namespace sloop
