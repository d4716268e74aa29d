#pragma once

#include <filesystem>
#include <memory>

#include "weights/checkpoint.h"

namespace sloop::gguf {

// Takes the file, or any one of its splits.
std::unique_ptr<Checkpoint> open_checkpoint(const std::filesystem::path& path);

}  // namespace sloop::gguf
