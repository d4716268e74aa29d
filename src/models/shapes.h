#pragma once

// The geometry of published models, for running them with random weights and no files.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace sloop {

std::vector<std::string> built_in_shapes();

// The text of a config.json for the shape called `name`, in any letter case.
std::optional<std::string> built_in_config(std::string_view name);

}  // namespace sloop
