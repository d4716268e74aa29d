#pragma once

// How a chunk of GR00T's takes over from the one before it.

#include <span>

#include "models/policy/input.h"
#include "tasks/policy/contract.h"

namespace sloop::groot {

// `rest` has the rows that have not run, `columns` wide, and `input.start` has noise.
//
// What lies outside the robot's rows and columns was zero in training, while the network's answers
// there were never trained. So both take zeros in their place.
void start_warm(const Contract& contract, std::span<const float> rest, int columns,
                NetworkInput& input);
// The first rows start from the previous chunk in place of noise. The first `delay` stay so, and
// the others may move more and more.
void hold_previous(const Contract& contract, std::span<const float> rest, int columns, int delay,
                   double ramp_rate, NetworkInput& input);

}  // namespace sloop::groot
