#pragma once

#include <cstddef>

#include "models/model.h"

namespace sloop {

// What one layer takes for one page, or for one sequence's recurrent state.
size_t layer_unit_bytes(const Backend& backend, const CacheGeometry& cache, KvFormat kv_format);

// The bytes of caches that one generated row reads and writes after `cached_tokens`.
size_t step_cache_bytes(const Model& model, KvFormat kv_format, int cached_tokens);

}  // namespace sloop
