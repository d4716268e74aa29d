#include "models/pi05/shape.h"

#include <fmt/core.h>

#include <cmath>

#include "base/error.h"
#include "models/blocks/block.h"

namespace sloop {
namespace {

constexpr int kSiglipHeads = 16;
constexpr Config::Range kPatchSideRange{1, 64};
constexpr Config::Range kViewTokenRange{1, 4096};
constexpr Config::Range kActionWidthRange{1, 1024};

int extent(const SafetensorsFolder& tensors, const std::string& module, size_t axis,
           Config::Range range) {
  const std::string name = module + ".weight";
  const Shape& shape = tensors.find(name).shape;
  if (axis >= shape.size() || shape[axis] < range.least || shape[axis] > range.most) {
    tensors.refuse(name, fmt::format("must have a size from {} to {} on axis {}", range.least,
                                     range.most, axis));
  }
  return static_cast<int>(shape[axis]);
}

// A layer counts if either of its ends is there, so that one missing tensor cannot shorten a stack.
StackShape read_stack(const SafetensorsFolder& tensors, const std::string& prefix,
                      const char* layers, const char* up) {
  const auto module = [&](int index, const char* name) {
    return fmt::format("{}{}.{}.{}", prefix, layers, index, name);
  };
  StackShape stack{.prefix = prefix,
                   .hidden = extent(tensors, module(0, up), 1, kHiddenRange),
                   .mlp_width = extent(tensors, module(0, up), 0, kMlpWidthRange)};
  for (int index = 0; index < kLayerRange.most; ++index) {
    if (tensors.has(module(index, up) + ".weight") ||
        tensors.has(module(index, "self_attn.k_proj.weight"))) {
      stack.layers = index + 1;
    }
  }
  return stack;
}

bool is_head_size(int size) {
  return size % 2 == 0 && size >= 2 && size <= kMaxHeadSize;
}

}  // namespace

Pi05Shape::Pi05Shape()
    : vision{.prefix = "vision.", .layers = 27, .hidden = 1152, .mlp_width = 4304},
      backbone{.prefix = "backbone.", .layers = 18, .hidden = 2048, .mlp_width = 16384},
      expert{.prefix = "expert.", .layers = 18, .hidden = 1024, .mlp_width = 4096},
      vision_heads{.query_heads = kSiglipHeads, .kv_heads = kSiglipHeads, .head_size = 72},
      heads{.query_heads = 8, .kv_heads = 1, .head_size = 256},
      projector("projector"),
      table("table"),
      time_mlp("time_mlp"),
      patch_side(14),
      patches_across(16),
      vocabulary(257152),
      action_width(32) {}

Pi05Shape::Pi05Shape(const SafetensorsFolder& tensors)
    : root(tensors.has("model.action_in_proj.weight") ? "model." : "") {
  const std::string paligemma = root + "paligemma_with_expert.paligemma.";
  const std::string tower = paligemma + "model.vision_tower.";
  const bool is_flat = tensors.has(tower + "post_layernorm.weight");
  vision =
      read_stack(tensors, is_flat ? tower : tower + "vision_model.", "encoder.layers", "mlp.fc1");
  backbone = read_stack(tensors, paligemma + "model.language_model.", "layers", "mlp.up_proj");
  expert = read_stack(tensors, root + "paligemma_with_expert.gemma_expert.model.", "layers",
                      "mlp.up_proj");
  if (tensors.has(expert.prefix + "norm.weight") &&
      !tensors.has(expert.prefix + "norm.dense.weight")) {
    tensors.refuse(expert.prefix + "norm.weight", "is that of pi0, and only pi0.5 is supported");
  }
  if (expert.layers != backbone.layers || expert.hidden % 2 != 0 || expert.hidden < 4) {
    fail(
        "the action expert has {} layers of width {}, but needs the backbone's {} and an even "
        "width",
        expert.layers, expert.hidden, backbone.layers);
  }

  projector = paligemma + "model.multi_modal_projector.linear";
  // The two are tied, and most files keep only the head.
  table = tensors.has(paligemma + "lm_head.weight") ? paligemma + "lm_head"
                                                    : backbone.prefix + "embed_tokens";
  time_mlp =
      root + (tensors.has(root + "action_time_mlp_in.weight") ? "action_time_mlp" : "time_mlp");
  vocabulary = extent(tensors, table, 0, kVocabularyRange);
  action_width = extent(tensors, root + "action_in_proj", 1, kActionWidthRange);
  patch_side = extent(tensors, vision.prefix + "embeddings.patch_embedding", 2, kPatchSideRange);
  // Loading refuses a table that is no square.
  patches_across = static_cast<int>(std::lround(std::sqrt(
      extent(tensors, vision.prefix + "embeddings.position_embedding", 0, kViewTokenRange))));

  vision_heads = {.query_heads = kSiglipHeads,
                  .kv_heads = kSiglipHeads,
                  .head_size = vision.hidden / kSiglipHeads};
  const std::string attention = backbone.prefix + "layers.0.self_attn.";
  const int head_size = extent(tensors, attention + "k_proj", 0, {2, kMaxHeadSize});
  const int query_width =
      extent(tensors, attention + "q_proj", 0, {head_size, head_size * kHeadCountRange.most});
  heads = {.query_heads = query_width / head_size, .kv_heads = 1, .head_size = head_size};
  if (!is_head_size(head_size) || !is_head_size(vision_heads.head_size)) {
    fail("the heads have sizes of {} and {}, which must be even and at most {}",
         vision_heads.head_size, head_size, kMaxHeadSize);
  }
}

}  // namespace sloop
