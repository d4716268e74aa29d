#pragma once

#include <memory>
#include <string_view>

#include "models/builder.h"
#include "models/config.h"
#include "models/network.h"
#include "models/tower.h"

namespace sloop {

struct Family {
  std::string_view model_type;
  std::unique_ptr<Network> (*build)(const Config& config, ModelBuilder& builder);
  // It returns null for a checkpoint that leaves the tower out.
  std::unique_ptr<Tower> (*open_tower)(const TowerSource& source) = nullptr;
};

// Fails, listing the known families, if the config is of none of them.
Family find_family(const Config& config);

// The same for an embedder or a reranker, whose decoder need not be causal.
Family find_encoding_family(const Config& config);

}  // namespace sloop
