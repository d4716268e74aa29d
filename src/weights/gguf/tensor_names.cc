#include "weights/gguf/tensor_names.h"

#include <fmt/core.h>

#include <charconv>
#include <string_view>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/printable.h"

namespace sloop::gguf {
namespace {

struct Piece {
  std::string name;
  int rows = 0;  // Counts only where another piece follows.
  Transposition row_order;
  Transposition column_order;
  StoredValue value = StoredValue::same;
};

// From a tensor's name in the file, less any "blk.N.", to the tensors that it holds.
using Rules = std::map<std::string, std::vector<Piece>, std::less<>>;

Piece norm(std::string name, const Geometry& geometry) {
  return {.name = std::move(name),
          .value = geometry.architecture.is_hybrid ? StoredValue::plus_one : StoredValue::same};
}

Rules outer_rules(const Geometry& geometry) {
  Rules rules = {{"token_embd.weight", {{"model.embed_tokens.weight"}}},
                 {"output_norm.weight", {norm("model.norm.weight", geometry)}},
                 {"output.weight", {{"lm_head.weight"}}},
                 {"rope_freqs.weight", {}}};  // It is in the config.
  if (geometry.architecture.is_fused) {
    rules["rope_factors_short.weight"] = rules["rope_factors_long.weight"] = {};
  }
  if (geometry.architecture.has_mamba) {
    rules["token_embd.weight"] = {{"model.embeddings.weight"}};
    rules["output_norm.weight"] = {{"model.norm_f.weight"}};
  }
  return rules;
}

// What an MTP block holds besides its layer.
Rules draft_rules(const Geometry& geometry) {
  return {{"nextn.eh_proj.weight", {{"mtp.fc.weight"}}},
          {"nextn.enorm.weight", {norm("mtp.pre_fc_norm_embedding.weight", geometry)}},
          {"nextn.hnorm.weight", {norm("mtp.pre_fc_norm_hidden.weight", geometry)}},
          {"nextn.shared_head_norm.weight", {norm("mtp.norm.weight", geometry)}}};
}

Rules shared_layer_rules(const Geometry& geometry) {
  const Piece second_norm = norm("post_attention_layernorm.weight", geometry);
  Rules rules = {
      {"attn_norm.weight", {norm("input_layernorm.weight", geometry)}},
      {geometry.architecture.is_hybrid ? "post_attention_norm.weight" : "ffn_norm.weight",
       {second_norm}}};
  const bool has_experts = geometry.architecture.has_experts;
  for (const std::string kind : {"gate", "up", "down"}) {
    if (has_experts) {
      rules["ffn_" + kind + "_exps.weight"] = {{"mlp.experts." + kind + "_proj"}};
      rules["ffn_" + kind + "_shexp.weight"] = {{"mlp.shared_expert." + kind + "_proj.weight"}};
    } else {
      rules["ffn_" + kind + ".weight"] = {{"mlp." + kind + "_proj.weight"}};
    }
  }
  if (has_experts) {
    rules["ffn_gate_up_exps.weight"] = {{"mlp.experts.gate_up_proj"}};
    rules["ffn_gate_inp.weight"] = {{"mlp.gate.weight"}};
    rules["ffn_gate_inp_shexp.weight"] = {{"mlp.shared_expert_gate.weight"}};
  }
  return rules;
}

Rules fused_rules() {
  return {{"attn_norm.weight", {{"input_layernorm.weight"}}},
          {"attn_qkv.weight", {{"self_attn.qkv_proj.weight"}}},
          {"attn_output.weight", {{"self_attn.o_proj.weight"}}},
          {"ffn_norm.weight", {{"post_attention_layernorm.weight"}}},
          {"ffn_up.weight", {{"mlp.gate_up_proj.weight"}}},
          {"ffn_down.weight", {{"mlp.down_proj.weight"}}}};
}

// Nemotron-H calls whatever a layer has its mixer.
Rules mamba_rules() {
  return {{"attn_norm.weight", {{"norm.weight"}}},
          {"ssm_in.weight", {{"mixer.in_proj.weight"}}},
          {"ssm_conv1d.weight", {{"mixer.conv1d.weight"}}},
          {"ssm_conv1d.bias", {{"mixer.conv1d.bias"}}},
          {"ssm_dt.bias", {{"mixer.dt_bias"}}},
          {"ssm_a", {{.name = "mixer.A_log", .value = StoredValue::minus_exp}}},
          {"ssm_d", {{"mixer.D"}}},
          {"ssm_norm.weight", {{.name = "mixer.norm.weight", .value = StoredValue::folded}}},
          {"ssm_out.weight", {{"mixer.out_proj.weight"}}}};
}

Rules plain_mixer_rules(const Geometry& geometry) {
  const Piece query{"mixer.q_proj.weight", geometry.query_heads * geometry.head_size};
  const Piece key{"mixer.k_proj.weight", geometry.kv_heads * geometry.head_size};
  const Piece value{"mixer.v_proj.weight"};
  return {{"attn_norm.weight", {{"norm.weight"}}},
          {"attn_q.weight", {query}},
          {"attn_k.weight", {key}},
          {"attn_v.weight", {value}},
          {"attn_qkv.weight", {query, key, value}},
          {"attn_output.weight", {{"mixer.o_proj.weight"}}},
          {"ffn_up.weight", {{"mixer.up_proj.weight"}}},
          {"ffn_up.bias", {{"mixer.up_proj.bias"}}},
          {"ffn_down.weight", {{"mixer.down_proj.weight"}}},
          {"ffn_down.bias", {{"mixer.down_proj.bias"}}}};
}

Rules attention_rules(const Geometry& geometry) {
  const Architecture& architecture = geometry.architecture;
  if (architecture.is_fused) {
    return fused_rules();
  }
  if (architecture.has_mamba) {
    return plain_mixer_rules(geometry);
  }
  const Transposition pairs{.outer = architecture.interleaves_rope ? 2 : 1,
                            .inner = (geometry.head_size + 1) / 2};
  const int query_rows =
      geometry.query_heads * geometry.head_size * (architecture.is_hybrid ? 2 : 1);
  const int key_rows = geometry.kv_heads * geometry.head_size;

  Rules rules = shared_layer_rules(geometry);
  for (const std::string kind : {".weight", ".bias"}) {
    const Piece query{.name = "self_attn.q_proj" + kind, .rows = query_rows, .row_order = pairs};
    const Piece key{.name = "self_attn.k_proj" + kind, .rows = key_rows, .row_order = pairs};
    const Piece value{.name = "self_attn.v_proj" + kind};
    rules["attn_q" + kind] = {query};
    rules["attn_k" + kind] = {key};
    rules["attn_v" + kind] = {value};
    rules["attn_qkv" + kind] = {query, key, value};
    rules["attn_output" + kind] = {{"self_attn.o_proj" + kind}};
  }
  rules["attn_q_norm.weight"] = {norm("self_attn.q_norm.weight", geometry)};
  rules["attn_k_norm.weight"] = {norm("self_attn.k_norm.weight", geometry)};
  return rules;
}

// Gemma 4 has norms after its sublayers too, and an input for each layer.
void add_gemma4_rules(Rules& outer, Rules& layer) {
  outer["per_layer_token_embd.weight"] = {{"model.embed_tokens_per_layer.weight"}};
  outer["per_layer_model_proj.weight"] = {{"model.per_layer_model_projection.weight"}};
  outer["per_layer_proj_norm.weight"] = {{"model.per_layer_projection_norm.weight"}};
  layer["post_attention_norm.weight"] = {{"post_attention_layernorm.weight"}};
  layer["ffn_norm.weight"] = {{"pre_feedforward_layernorm.weight"}};
  layer["post_ffw_norm.weight"] = {{"post_feedforward_layernorm.weight"}};
  layer["inp_gate.weight"] = {{"per_layer_input_gate.weight"}};
  layer["proj.weight"] = {{"per_layer_projection.weight"}};
  layer["post_norm.weight"] = {{"post_per_layer_input_norm.weight"}};
  layer["layer_output_scale.weight"] = {{"layer_scalar"}};
}

// The value heads of one key head are neighbours in transformers, and a whole round apart in GGUF.
Rules delta_rules(const Geometry& geometry) {
  const auto heads = [&](int run, int first = 0) {
    return Transposition{.first = first,
                         .outer = geometry.delta_key_heads,
                         .inner = geometry.delta_value_heads / geometry.delta_key_heads,
                         .run = run};
  };
  const int value_size = geometry.delta_value_size;
  const int key_rows = 2 * geometry.delta_key_heads * geometry.delta_key_size;
  const Piece inputs{.name = "linear_attn.in_proj_qkv.weight",
                     .rows = key_rows + geometry.delta_value_heads * value_size,
                     .row_order = heads(value_size, key_rows)};
  const Piece gate{.name = "linear_attn.in_proj_z.weight", .row_order = heads(value_size)};
  const Piece beta{.name = "linear_attn.in_proj_b.weight",
                   .rows = geometry.delta_value_heads,
                   .row_order = heads(1)};
  const Piece alpha{.name = "linear_attn.in_proj_a.weight", .row_order = heads(1)};

  Rules rules = shared_layer_rules(geometry);
  rules["attn_qkv.weight"] = {inputs};
  rules["attn_gate.weight"] = {gate};
  rules["attn_qkv_gate.weight"] = {inputs, gate};
  rules["ssm_beta.weight"] = {beta};
  rules["ssm_alpha.weight"] = {alpha};
  rules["ssm_beta_alpha.weight"] = {beta, alpha};
  rules["ssm_conv1d.weight"] = {
      {.name = "linear_attn.conv1d.weight", .row_order = inputs.row_order}};
  rules["ssm_a"] = {
      {.name = "linear_attn.A_log", .row_order = heads(1), .value = StoredValue::minus_exp}};
  rules["ssm_dt.bias"] = {{.name = "linear_attn.dt_bias", .row_order = heads(1)}};
  rules["ssm_norm.weight"] = {{"linear_attn.norm.weight"}};
  rules["ssm_out.weight"] = {
      {.name = "linear_attn.out_proj.weight", .column_order = heads(value_size)}};
  return rules;
}

// Takes "blk.N." off the name and gives N, or gives -1.
int take_block(std::string_view& name) {
  constexpr std::string_view kPrefix = "blk.";
  if (!name.starts_with(kPrefix)) {
    return -1;
  }
  int block = -1;
  const char* end = name.data() + name.size();
  const char* dot = std::from_chars(name.data() + kPrefix.size(), end, block).ptr;
  if (block < 0 || dot == end || *dot != '.') {
    return -1;
  }
  name = {dot + 1, end};
  return block;
}

class Namer {
 public:
  explicit Namer(const Geometry& geometry)
      : geometry_(geometry),
        outer_(outer_rules(geometry)),
        draft_(draft_rules(geometry)),
        attention_(attention_rules(geometry)),
        recurrent_(geometry.architecture.is_hybrid ? delta_rules(geometry) : mamba_rules()) {
    if (geometry.architecture.name == "gemma4") {
      add_gemma4_rules(outer_, attention_);
    }
  }

  // Returns whether the tensor is a known one.
  bool add(const TensorEntry& entry) {
    std::string_view name = entry.name;
    const int block = take_block(name);
    if (block < 0) {
      return add_by(outer_, name, "", entry);
    }
    if (block < geometry_.layers) {
      return add_by(geometry_.is_recurrent[block] ? recurrent_ : attention_, name,
                    fmt::format("model.layers.{}.", block), entry);
    }
    const int draft = block - geometry_.layers;
    // A draft block may repeat the embedding and the head, and a later one what the first holds.
    return draft < geometry_.draft_layers &&
           (add_by(attention_, name, fmt::format("mtp.layers.{}.", draft), entry) ||
            (draft == 0 && add_by(draft_, name, "", entry)) || name.starts_with("nextn."));
  }

  std::map<std::string, TensorView> finish() { return std::move(views_); }

 private:
  bool add_by(const Rules& rules, std::string_view name, const std::string& prefix,
              const TensorEntry& entry) {
    const auto rule = rules.find(name);
    if (rule == rules.end()) {
      return false;
    }
    int64_t first_row = 0;
    for (const Piece& piece : rule->second) {
      const int64_t left = entry.shape.front() - first_row;
      const int64_t rows = &piece == &rule->second.back() ? left : piece.rows;
      if (left < 1 || rows > left) {
        fail("{}: tensor {} has {} rows, too few for the heads that the file states", entry.origin,
             printable(entry.name), entry.shape.front());
      }
      const TensorView view{&entry,          first_row,          rows,
                            piece.row_order, piece.column_order, piece.value};
      if (!views_.emplace(prefix + piece.name, view).second) {
        fail("{}: tensor {} holds {}, as another does", entry.origin, printable(entry.name),
             prefix + piece.name);
      }
      first_row += rows;
    }
    return true;
  }

  const Geometry& geometry_;
  Rules outer_;
  Rules draft_;
  Rules attention_;
  Rules recurrent_;
  std::map<std::string, TensorView> views_;
};

}  // namespace

std::map<std::string, TensorView> name_tensors(const File& file, const Geometry& geometry) {
  Namer namer(geometry);
  for (const auto& [name, entry] : file.tensors()) {
    if (!namer.add(entry)) {
      fail("{}: tensor {} is no part of the {} models that Sloop runs", entry.origin,
           printable(name), geometry.architecture.name);
    }
  }
  return namer.finish();
}

}  // namespace sloop::gguf
