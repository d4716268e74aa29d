#pragma once

// All that a policy must agree on with its training and its robot, and that its weights do not say.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "models/policy/flow.h"
#include "tasks/policy/scaler.h"

namespace sloop {

inline constexpr int kMostViews = 16;
inline constexpr int kMostHorizon = 1024;
inline constexpr int kMostFlowSteps = 100;
inline constexpr int kMostRobotColumns = 1024;
inline constexpr int kMostActionTokens = 4096;

// Whose code prepared the inputs in training.
enum class Conventions : uint8_t {
  openpi,
  lerobot,
  // Up to 0.4.4, it padded the state before writing it into the prompt, and letterboxed with -3.
  early_lerobot,
};

enum class Preset : uint8_t { none, libero, droid, aloha };

// What the previous chunk does for the next.
enum class Overlap : uint8_t { off, warm_start, real_time };

// How the weight of the previous chunk falls in real-time chunking, after the rows that will have
// run by the time that the reply comes.
enum class Fade : uint8_t { at_once, never, linear, exponential };

struct ChunkingSettings {
  Fade fade = Fade::linear;
  int rows = 10;  // The weight is zero from here on.
  double strongest = 10;
};

// What the user states. The rest comes from the checkpoint or the preset.
struct ContractOptions {
  Preset preset = Preset::none;
  std::vector<std::string> image_keys;
  std::vector<std::string> state_keys;
  std::optional<std::string> prompt_key;
  std::optional<std::string> statistics_file;  // openpi's norm_stats.json.
  std::optional<int> action_width;
  std::optional<bool> writes_state;
  std::optional<std::vector<int>> delta_columns;
  std::optional<int> horizon;
  std::optional<int> steps;
  bool early_lerobot = false;
  Overlap overlap = Overlap::off;
  std::optional<int> executed_rows;
  std::optional<std::string> embodiment;  // Of a checkpoint that knows several robots.
  // Of a checkpoint that names its cameras and its groups of columns.
  std::vector<std::string> cameras;
  std::vector<std::string> masked_parts;
  // Of one that has several planners.
  std::optional<std::string> planner;
  std::optional<bool> reasons;
  // Of a network that writes its actions as text.
  std::optional<std::string> action_tokenizer;
  std::optional<int> most_action_tokens;

  bool operator==(const ContractOptions&) const = default;
};

struct Contract {
  Conventions conventions = Conventions::lerobot;
  std::vector<std::string> image_keys;  // In the network's order.
  std::vector<std::string> state_keys;  // Their values are joined.
  std::vector<int> state_widths;        // For each key. Empty if only their sum is known.
  std::string prompt_key = "prompt";
  std::string tokenizer;  // What it was trained with.
  std::string statistics_origin;
  Scaler state;
  Scaler actions;
  bool writes_state = true;        // Into the prompt.
  int padded_state_width = 0;      // Zeros fill the written state up to this.
  std::vector<int> delta_columns;  // The network gives these less the state.
  bool adapts_aloha = false;
  bool writes_actions = false;  // As text, and so without a flow.
  FlowSettings flow;
  Overlap overlap = Overlap::off;
  std::optional<int> executed_rows;  // Between two calls, unless an observation says.
  ChunkingSettings chunking;
  std::string embodiment;  // Empty if the family has no such names.
};

// The last two steps of resolving one. They fail, naming the flag that would settle it.
void apply_contract_options(const ContractOptions& options, Contract& contract);
void check_contract(const Contract& contract, const ContractOptions& options);

// For random weights: `usual` with the preset's robot, or else LIBERO's, and with statistics that
// change nothing.
Contract made_up_contract(ContractOptions options, Contract usual);

}  // namespace sloop
