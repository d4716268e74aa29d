#pragma once

// A GGUF file's settings, in the terms of transformers.

#include <optional>
#include <string>

#include "weights/gguf/file.h"

namespace sloop::gguf {

std::string config_json(const File& file);

// Empty if nothing is known of sampling.
std::optional<std::string> generation_config_json(const Metadata& metadata);

}  // namespace sloop::gguf
