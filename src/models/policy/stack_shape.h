#pragma once

// A policy's config names only a variant, or is stale, so its sizes come from its tensors.

#include <string>

#include "models/blocks/block.h"
#include "models/blocks/rope.h"
#include "weights/safetensors_folder.h"

namespace sloop {

inline constexpr Config::Range kChunkWidthRange{1, 1024};

// The size of a module's weight on one axis.
int weight_extent(const SafetensorsFolder& tensors, const std::string& module, size_t axis,
                  Config::Range range);

// A stack of transformer layers in a checkpoint.
struct StackShape {
  std::string prefix;  // Of its tensors' names, before "layers.".
  int layers = 0;
  int hidden = 0;
  int mlp_width = 0;

  [[nodiscard]] std::string layer_prefix(int index) const;
  [[nodiscard]] Layer layer(ModelBuilder& builder, int index, NormStyle norm_style) const {
    return {builder, layer_prefix(index), hidden, norm_style, index};
  }
};

// `up` is the first module of a layer's MLP.
StackShape read_stack(const SafetensorsFolder& tensors, const std::string& prefix, const char* up);

// Over the whole head, with a base of 10,000.
RopeTable usual_rope_table(int head_size);

}  // namespace sloop
