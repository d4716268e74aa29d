#pragma once

// Flow matching: Euler steps from noise at time 1 to actions at time 0.

#include <span>
#include <vector>

namespace sloop {

// A warm start goes from here to 0 in one step.
inline constexpr double kWarmStartTime = 0.5;

// The time at the start of each of so many steps, and then kWarmStartTime.
std::vector<double> flow_times(int steps);

// Real-time chunking: what pulls the first rows of a chunk towards the previous one.
struct Guidance {
  std::vector<float> previous;  // [horizon, width], normalised.
  std::vector<float> weights;   // [horizon], from 0 to 1.
  double strongest = 0;         // Caps the pull, which has no bound at time 1.
};

// Each step is x = keep * x + shift + gain * velocity. Returns [steps, 3, horizon, width], with the
// three in that order.
std::vector<float> guided_step_terms(int steps, const Guidance& guidance);

}  // namespace sloop
