#pragma once

#include <map>
#include <string>
#include <vector>

#include "weights/checkpoint.h"

namespace sloop::package {

// All of a checkpoint but its weights: configs, tokenizer, templates, licence, and small heads.
struct SmallFiles {
  std::map<std::string, std::string> contents;
  std::vector<std::string> left_out;  // Why, for each that is too large or unreadable.
};

SmallFiles read_small_files(const Checkpoint& checkpoint, const WeightSource& weights);

}  // namespace sloop::package
