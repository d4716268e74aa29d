#pragma once

// Plays a robot on loopback, to time the whole of a call.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "tasks/policy/policy.h"

namespace sloop::server::openpi {

struct RobotWorkload {
  int frame_width = 0;
  int frame_height = 0;
  std::optional<int> prompt_tokens;  // Empty: however many a usual task has.
  int calls = 0;
};

struct CallTimes {
  std::string message;  // The observation that was sent each time.
  int prompt_tokens = 0;
  // Of each timed call. Each contains the one before it.
  std::vector<double> network_ms;
  std::vector<double> policy_ms;
  std::vector<double> round_trip_ms;
  // Only where the network writes tokens: their number, the time before any, and the mean of each.
  int action_tokens = 0;
  std::vector<double> prefix_ms;
  std::vector<double> token_ms;
};

// The server on that port of 127.0.0.1 must keep the contract. Calls that warm it up come first.
CallTimes time_calls(uint16_t port, const Contract& contract, const RobotWorkload& workload);

}  // namespace sloop::server::openpi
