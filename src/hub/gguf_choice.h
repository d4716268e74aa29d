#pragma once

// Which of a repository's GGUF models a user means. `models` is what gguf_models() gives.

#include <optional>
#include <string>
#include <vector>

namespace sloop::hub {

// A tag is the end of a file's name, such as Q4_K_M, in any letter case. With none, the choice is
// the only model or a common 4-bit one. Empty if no model fits, or several do.
std::optional<std::string> choose_gguf(const std::vector<std::string>& models,
                                       const std::string& tag);

// A tag for each model, with commas between them.
std::string describe_gguf_tags(const std::vector<std::string>& models);

}  // namespace sloop::hub
