#pragma once

#include <filesystem>

#include "engine/store/cache_folder.h"
#include "models/model.h"

namespace sloop {

// What shapes a cached byte, other than the tokens and what the Model knows.
struct CacheSettings {
  KvFormat kv_format = KvFormat::bf16;
  bool reproducible = false;
  // Another build may lay out or round the same values otherwise, whatever its version says.
  std::filesystem::path program = "/proc/self/exe";
};

// Differs whenever the blob under a key could: with any byte of the checkpoint, its config or the
// program, the weight format, the device, its kernel set and `settings`. It does not depend on
// where the files are. `folder` remembers each large file's digest for as long as the file is
// unchanged, so only the first call reads the weights.
Digest cache_fingerprint(const Model& model, const CacheSettings& settings,
                         const CacheFolder& folder);

}  // namespace sloop
