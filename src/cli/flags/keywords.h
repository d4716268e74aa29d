#pragma once

// The flags of `sloop serve`, for a program that embeds the engine.

#include <string>
#include <utility>
#include <vector>

#include "cli/commands.h"

namespace sloop::cli {

// Flags without their dashes, and their values. That of a switch is "on" or "off".
using Keywords = std::vector<std::pair<std::string, std::string>>;

struct KeywordOptions {
  OpenOptions open;
  ServiceOptions service;
  ContractOptions contract;
};

// Each fails, naming it, for a keyword that is unknown or has a bad value.
KeywordOptions read_model_keywords(const std::string& model, const Keywords& keywords);
KeywordOptions read_policy_keywords(const std::string& model, const Keywords& keywords);

}  // namespace sloop::cli
