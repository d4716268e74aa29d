#pragma once

#include <cstddef>
#include <vector>

#include "engine/executor.h"
#include "models/model.h"

namespace sloop {

// The caches of all layers in a back end's memory. A blob is its unit's layers, one after another.
class CacheMemory {
 public:
  CacheMemory(const Model& model, const EngineOptions& options);

  [[nodiscard]] Caches view() const { return {memory_, page_count_, kv_format_}; }

  [[nodiscard]] size_t unit_bytes(CacheUnit unit) const;
  void copy(CacheUnit unit, int from, int to);
  [[nodiscard]] Blob read(CacheUnit unit, int index) const;
  void write(CacheUnit unit, int index, const Blob& blob);

 private:
  struct Layer {
    Buffer buffer;
    size_t unit_bytes = 0;

    [[nodiscard]] std::byte* at(int index) const { return buffer.get() + index * unit_bytes; }
  };

  [[nodiscard]] const std::vector<Layer>& layers(CacheUnit unit) const {
    return unit == CacheUnit::page ? paged_ : recurrent_;
  }

  Backend* backend_;
  int page_count_;
  KvFormat kv_format_;
  std::vector<Layer> paged_;
  std::vector<Layer> recurrent_;
  std::vector<void*> memory_;
};

}  // namespace sloop
