#pragma once

// Flow matching: Euler steps from noise to actions. Here the time is 1 at noise and 0 at actions.

#include <span>
#include <vector>

namespace sloop {

// A warm start goes from here to 0 in one step.
inline constexpr double kWarmStartTime = 0.5;

// Of the sines that encode a time.
struct TimePeriods {
  double shortest = 0.004;
  double longest = 4;
};

// The sizes of a call.
struct FlowSettings {
  int views = 0;
  int most_tokens = 200;  // Of text.
  int horizon = 0;
  int steps = 10;
  TimePeriods periods;
  float border = -1;  // Around a frame that is no square, where black is -1 and white is 1.
};

// The time at the start of each of so many steps, and then kWarmStartTime.
std::vector<double> flow_times(int steps);

// All the sines, then all the cosines, with periods in geometric order.
std::vector<float> time_features(double time, int width, TimePeriods periods);

// Real-time chunking: what pulls the first rows of a chunk towards the previous one.
struct Guidance {
  std::vector<float> previous;  // [horizon, width], normalised.
  std::vector<float> weights;   // [horizon], from 0 to 1.
  double strongest = 0;         // Caps the pull, which has no bound at time 1.
  bool only_slows = false;      // There is no pull. A row moves by 1 - weight of each step.
};

// Each step is x = keep * x + shift + gain * velocity. Returns [steps, 3, horizon, width], with the
// three in that order. `travel` is that of FlowSchedule.
std::vector<float> guided_step_terms(int steps, double travel, const Guidance& guidance);

}  // namespace sloop
