#include "weights/quantization_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <initializer_list>
#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <string_view>
#include <utility>

#include "base/ascii.h"
#include "base/error.h"
#include "base/json_file.h"

namespace sloop {
namespace {

using Json = nlohmann::json;
using Words = std::initializer_list<std::string_view>;

// An object of settings, or an absent one. All that it holds is optional.
class Settings {
 public:
  Settings(const Json& object, std::string origin) : object_(object), origin_(std::move(origin)) {}

  [[nodiscard]] const Json& value() const { return object_; }
  [[nodiscard]] bool empty() const { return object_.empty(); }
  [[nodiscard]] Settings operator[](const std::string& key) const {
    static const Json null;
    return {object_.contains(key) ? object_.at(key) : null,
            origin_ + (origin_.ends_with(' ') ? "" : ".") + key};
  }

  // In lower case.
  [[nodiscard]] std::string word() const {
    return lower_case(object_.is_string() ? object_.get<std::string>() : object_.dump());
  }

  void allow(Words words) const {
    if (!empty() && std::ranges::count(words, word()) == 0) {
      refuse(fmt::format("Sloop reads only {}", fmt::join(words, ", ")));
    }
  }

  [[noreturn]] void refuse(std::string_view reason) const {
    fail("{} is {:.80}, but {}", origin_, object_.is_null() ? "missing" : object_.dump(), reason);
  }

 private:
  const Json& object_;
  std::string origin_;
};

// The library goes through a number as through a list of one.
void add_tile_sizes(const Settings& sizes, std::set<int>& tiles) {
  constexpr int kLargest = 1 << 24;
  for (const Json& size : sizes.value()) {
    if (size.is_number_integer() && size > 0 && size <= kLargest) {
      tiles.insert(size.get<int>());
    }
  }
}

void check_compressed_tensors(const Settings& settings, std::set<int>& tiles) {
  const Words formats = {"pack-quantized", "nvfp4-pack-quantized", "float-quantized",
                         "int-quantized",  "naive-quantized",      "mixed-precision",
                         "dense"};
  settings["format"].allow(formats);
  settings["sparsity_config"]["format"].allow({"dense"});
  if (!settings["transform_config"].empty()) {
    settings["transform_config"].refuse("Sloop reads no rotated weights");
  }
  const Settings groups = settings["config_groups"];
  for (const auto& [name, ignored] : groups.value().items()) {
    const Settings group = groups[name];
    group["format"].allow(formats);
    group["weights"]["num_bits"].allow({"4", "8"});
    add_tile_sizes(group["weights"]["group_size"], tiles);
    add_tile_sizes(group["weights"]["block_structure"], tiles);
  }
}

QuantizationConfig read_settings(const Settings& settings, const std::string& method) {
  QuantizationConfig config{.is_stated = true};
  std::set<int> tiles;
  add_tile_sizes(settings["group_size"], tiles);
  add_tile_sizes(settings["weight_block_size"], tiles);
  if (method == "awq") {
    settings["bits"].allow({"4"});
    settings["version"].allow({"gemm"});
    settings["format"].allow({"gemm"});
  } else if (method == "gptq") {
    settings["bits"].allow({"4", "8"});
    const Settings format =
        settings[settings["checkpoint_format"].empty() ? "format" : "checkpoint_format"];
    format.allow({"gptq", "gptq_v2"});
    config.gptq_zero_offset = format.word() == "gptq_v2" ? 0 : 1;
  } else if (method == "compressed-tensors") {
    check_compressed_tensors(settings, tiles);
  } else if (method == "fp8") {
    settings["fmt"].allow({"e4m3"});
  } else if (method == "modelopt") {
    settings["quant_algo"].allow(
        {"nvfp4", "w4a16_nvfp4", "fp8", "fp8_per_channel_per_token", "mixed_precision"});
  } else if (method == "orinfer_e8p_q4_int8") {
    settings["coefficients"].allow({"[4,1]"});
    settings["layout"].allow({"u32-low-coarse-high-residual"});
  } else if (method != "fbgemm_fp8") {
    settings["quant_method"].refuse(
        "the quantised checkpoints that Sloop reads are awq, compressed-tensors, fbgemm_fp8, fp8, "
        "gptq, modelopt and orinfer_e8p_q4_int8");
  }
  config.tile_sizes.insert(config.tile_sizes.begin(), tiles.begin(), tiles.end());
  return config;
}

Json read_json(const ModelFiles& files, const std::string& name) {
  return parse_python_json(files.read(name), files.origin(name));
}

}  // namespace

QuantizationConfig read_quantization_config(const ModelFiles& files) {
  const Json json = read_json(files, "config.json");
  const Settings config(json, files.origin("config.json") + ": ");
  for (const Settings& settings : {config["quantization_config"], config["compression_config"],
                                   config["text_config"]["quantization_config"]}) {
    if (!settings.empty()) {
      // Some releases of ModelOpt sign only as the producer.
      const Settings method = settings["quant_method"];
      return read_settings(settings,
                           (method.empty() ? settings["producer"]["name"] : method).word());
    }
  }
  // Early releases of ModelOpt and of GPTQ keep their settings apart.
  if (const std::string name = "hf_quant_config.json"; files.has(name)) {
    const Json separate = read_json(files, name);
    return read_settings(Settings(separate, files.origin(name) + ": ")["quantization"], "modelopt");
  }
  if (const std::string name = "quantize_config.json"; files.has(name)) {
    const Json separate = read_json(files, name);
    return read_settings({separate, files.origin(name) + ": "}, "gptq");
  }
  return {};
}

}  // namespace sloop
