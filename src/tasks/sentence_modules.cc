#include "tasks/sentence_modules.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/json_file.h"
#include "base/printable.h"
#include "models/blocks/block.h"
#include "models/config.h"

namespace sloop {
namespace {

constexpr const char* kModulesFile = "modules.json";

struct PoolingName {
  Pooling pooling;
  std::string_view name;
  const char* old_flag;
};

constexpr auto kPoolingNames = std::to_array<PoolingName>({
    {Pooling::first, "cls", "pooling_mode_cls_token"},
    {Pooling::last, "lasttoken", "pooling_mode_lasttoken"},
    {Pooling::mean, "mean", "pooling_mode_mean_tokens"},
    {Pooling::max, "max", "pooling_mode_max_tokens"},
    {Pooling::sum_over_root_of_count, "mean_sqrt_len_tokens", "pooling_mode_mean_sqrt_len_tokens"},
});

Config open_config(const ModelFiles& files, const std::string& name) {
  return {files.read(name), files.origin(name)};
}

Pooling read_pooling(const Config& config) {
  constexpr const char* kKey = "pooling_mode";
  if (config.has(kKey)) {
    const std::string name =
        config.list_size(kKey) == 1 ? config.texts(kKey, 1)[0] : config.text(kKey);
    const auto* found = std::ranges::find(kPoolingNames, name, &PoolingName::name);
    if (found == kPoolingNames.end()) {
      config.refuse(kKey, "only cls, lasttoken, mean, max and mean_sqrt_len_tokens are supported");
    }
    return found->pooling;
  }
  if (constexpr const char* kWeighted = "pooling_mode_weightedmean_tokens";
      config.flag(kWeighted, false)) {
    config.refuse(kWeighted, "a weighted mean is not supported");
  }
  std::optional<Pooling> chosen;
  for (const PoolingName& entry : kPoolingNames) {
    if (config.flag(entry.old_flag, false) && std::exchange(chosen, entry.pooling)) {
      config.refuse(entry.old_flag, "only one kind of pooling at a time is supported");
    }
  }
  return chosen.value_or(Pooling::mean);
}

void read_prompts(const ModelFiles& files, EmbeddingSettings& settings) {
  const std::string name = "config_sentence_transformers.json";
  if (!files.has(name)) {
    return;
  }
  const Config config = open_config(files, name);
  const Config prompts = config.section("prompts");
  const nlohmann::json members = nlohmann::json::parse(prompts.canonical_text());
  for (const auto& member : members.items()) {
    const std::string& key = member.key();
    settings.prompts[key] = prompts.has(key.c_str()) ? prompts.text(key.c_str()) : "";
  }
  if (constexpr const char* kKey = "default_prompt_name"; config.has(kKey)) {
    const auto prompt = settings.prompts.find(config.text(kKey));
    if (prompt == settings.prompts.end()) {
      config.refuse(kKey, "there is no such prompt");
    }
    settings.default_prompt = prompt->second;
  }
}

// Newer releases keep the length with the tokenizer, where "no limit" is a 31-digit number.
int read_tokenizer_limit(const ModelFiles& files) {
  const std::string name = "tokenizer_config.json";
  if (!files.has(name)) {
    return 0;
  }
  const Config config = open_config(files, name);
  const double limit = config.has("model_max_length") ? config.positive("model_max_length") : 0;
  return limit > kContextRange.most ? 0 : static_cast<int>(limit);
}

}  // namespace

std::vector<SentenceModule> list_sentence_modules(const ModelFiles& files) {
  if (!files.has(kModulesFile)) {
    return {};
  }
  const std::string origin = files.origin(kModulesFile);
  const nlohmann::json list = parse_json(files.read(kModulesFile), origin);
  if (!list.is_array()) {
    fail("{} does not hold a JSON list", origin);
  }
  std::vector<SentenceModule> modules;
  for (const nlohmann::json& entry : list) {
    const Config module(entry.dump(), fmt::format("{}, module {}", origin, modules.size()));
    const std::string type = module.text("type");
    const std::string folder = module.text("path", "");
    if (folder.find('/') != std::string::npos || folder == "..") {
      module.refuse("path", "must be the name of a folder beside it");
    }
    modules.push_back({.type = type.substr(type.rfind('.') + 1), .folder = folder});
  }
  return modules;
}

EmbeddingSettings read_embedding_settings(const ModelFiles& files, EmbeddingSettings usual) {
  EmbeddingSettings settings = std::move(usual);
  const std::vector<SentenceModule> modules = list_sentence_modules(files);
  if (modules.empty()) {
    return settings;
  }
  settings.normalizes = false;
  for (const SentenceModule& module : modules) {
    if (module.type == "Pooling") {
      const Config config =
          open_config(files, std::filesystem::path(module.folder) / "config.json");
      settings.pooling = read_pooling(config);
      settings.pools_prompt = config.flag("include_prompt", true);
    } else if (module.type == "Normalize") {
      settings.normalizes = true;
    } else if (module.type != "Transformer") {
      fail("{} has the module {}, but only Transformer, Pooling and Normalize are supported",
           files.origin(kModulesFile), printable(module.type));
    }
  }
  settings.context_tokens = read_tokenizer_limit(files);
  if (const std::string name = "sentence_bert_config.json"; files.has(name)) {
    const Config config = open_config(files, name);
    if (config.has("max_seq_length")) {
      settings.context_tokens = config.integer("max_seq_length", kContextRange);
    }
    settings.lowers_case = config.flag("do_lower_case", false);
  }
  read_prompts(files, settings);
  return settings;
}

}  // namespace sloop
