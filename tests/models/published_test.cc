// Sloop's reading of published configs and tensor lists, against their published figures.

#include <fmt/format.h>

#include <sstream>

#include "backends/factory.h"
#include "base/text_file.h"
#include "models/blocks/decoder.h"
#include "models/blocks/rope.h"
#include "models/model.h"
#include "models/shapes.h"
#include "models/tower.h"
#include "tests/base/support.h"
#include "tests/weights/safetensors_bytes.h"

namespace sloop::test {
namespace {

struct Published {
  const char* shape;
  const char* config;  // Null where the shared folder has none.
  int64_t parameters;  // Of the text model.
  WeightFormat automatic_format;
};

constexpr int64_t k27bParameters = 24'353'201'664 + 2 * 1'271'398'400LL;
constexpr int64_t k35bParameters = 33'643'491'968 + 2 * 508'559'360LL;
constexpr Published kPublished[] = {
    {"Qwen3.5-0.8B", "Qwen3.5-0.8B.json", 498'113'344 + 254'279'680, WeightFormat::q8},
    {"Qwen3.5-2B", "Qwen3.5-2B.json", 1'373'265'728 + 508'559'360, WeightFormat::q8},
    {"Qwen3.5-4B", "Qwen3.5-4B.json", 3'570'052'096 + 635'699'200, WeightFormat::q4},
    {"Qwen3.5-9B", "Qwen3.5-9B.json", 6'919'565'824 + 2 * 1'017'118'720LL, WeightFormat::q4},
    {"Qwen3.5-27B", "Qwen3.5-27B.json", k27bParameters, WeightFormat::q4},
    {"Qwen3.6-27B", "Qwen3.6-27B.json", k27bParameters, WeightFormat::q4},
    {"Qwen3.8-27B", "Qwen3.8-27B.json", k27bParameters, WeightFormat::q4},
    {"Qwen3.5-35B-A3B", "Qwen3.5-35B-A3B.json", k35bParameters, WeightFormat::q4},
    {"Qwen3.6-35B-A3B", "Qwen3.6-35B-A3B.json", k35bParameters, WeightFormat::q4},
    {"Qwen3.8-Flash-Next", "Qwen3.8-Flash-Next.json", 125'743'653'760, WeightFormat::q4},
    {"Qwen3-0.6B", "Qwen3-0.6B.json", 596'049'920, WeightFormat::q8},
    {"MiniCPM5-2B", "MiniCPM5-2B.partial.json", 2'516'756'480, WeightFormat::q4},
    {"Nemotron-3-Nano-4B", "Nemotron-3-Nano-4B.partial.json", 3'973'556'832, WeightFormat::q4},
    {"Phi-4-mini", "Phi-4-mini-instruct.partial.json", 3'836'021'760, WeightFormat::q4},
    {"Qwen2.5-0.5B", nullptr, 494'032'768, WeightFormat::q8},
    {"SmolLM2-135M", nullptr, 134'515'008, WeightFormat::q8},
    // As transformers counts them, less the table that stays in its file.
    {"Gemma-4-E2B", nullptr, 2'279'759'139, WeightFormat::q4},
    {"Gemma-4-E4B", nullptr, 4'644'441'130, WeightFormat::q4},
};

bool is_hybrid(const std::string& family) {
  return family.starts_with("qwen3_5") || family == "qwen4_exp";
}

ModelInfo inspect(const ModelOptions& options) {
  const auto backend = make_backend({.device = "cpu", .threads = 1});
  return Model(*backend, options).info();
}

TEST(BuiltInShapes, HaveThePublishedSizes) {
  EXPECT_EQ(built_in_shapes().size(), std::size(kPublished));
  for (const Published& model : kPublished) {
    const ModelInfo info = inspect({.source = model.shape, .random_weights = true});
    EXPECT_EQ(info.parameters, model.parameters) << model.shape;
    EXPECT_EQ(info.format, model.automatic_format) << model.shape;
  }
}

TEST(RandomMixes, StoreThe27BAsItsPublishedCheckpointsDo) {
  using enum WeightFormat;
  constexpr int64_t kTable = 1'271'398'400;
  constexpr int64_t kGates = int64_t{48} * 96 * 5120;
  const auto weights_of = [](RandomMix mix) {
    return inspect({.source = "qwen3.6-27b", .random_weights = true, .random_mix = mix})
        .format_weights;
  };
  // A token reads 15.8 GB of llama.cpp's Q4_K_M, whose blocks of 256 have 144 and 210 bytes.
  const auto gguf = weights_of(RandomMix::q4_k_m);
  EXPECT_EQ(gguf.size(), 2);
  EXPECT_EQ(((gguf.at(k4) - kTable) * 144 + gguf.at(k6) * 210) / 256 / 100'000'000, 158);
  EXPECT_EQ(weights_of(RandomMix::nvfp4).at(bf16), kTable + kGates);
  EXPECT_EQ(weights_of(RandomMix::fp8).at(bf16), 2 * kTable + kGates);
}

class PublishedFiles : public testing::Test {
 protected:
  void SetUp() override {
    if (!exists(shared)) {
      GTEST_SKIP() << shared << " is absent";
    }
  }

  std::filesystem::path shared = SLOOP_SHARED_FOLDER "/models";
};

// What a parameter count cannot show.
auto settings_of(const Config& config) {
  const Config text = config.has("text_config") ? config.section("text_config") : config;
  const bool hybrid = is_hybrid(config.text("model_type"));
  const RopeTable rope =
      read_rope_table(text, read_attention_heads(text).head_size,
                      hybrid ? RopeStyle::partial_interleaved : RopeStyle::partial_head);
  const DecoderConfig decoder = read_decoder_config(text);
  return std::tuple(rope.frequencies, rope.axes, rope.long_frequencies, rope.amplitude,
                    rope.switch_tokens, text.text("hybrid_override_pattern", ""),
                    decoder.norm_style.epsilon, decoder.context_tokens);
}

TEST_F(PublishedFiles, ConfigsEqualTheBuiltInShapes) {
  for (const Published& model : kPublished) {
    if (model.config == nullptr) {
      continue;
    }
    SCOPED_TRACE(model.shape);
    const auto path = shared / "configs" / model.config;
    EXPECT_EQ(inspect({.source = path, .random_weights = true}).parameters, model.parameters);
    EXPECT_EQ(settings_of(Config(read_text_file(path), path)),
              settings_of(Config(built_in_config(model.shape).value(), model.shape)));
  }
}

TEST_F(PublishedFiles, Gemma4sConfigEqualsItsBuiltInShape) {
  const auto sizes_of = [](const std::string& source) {
    const auto backend = make_backend({.device = "cpu", .threads = 1});
    Model model(*backend, {.source = source, .random_weights = true});
    model.open_tower();
    std::vector<std::pair<int, int>> caches;
    for (const AttentionGeometry& layer : model.workload({}).attention) {
      caches.emplace_back(layer.window, layer.kv_width());
    }
    return std::tuple(model.info().parameters, model.info().mapped_parameters, caches,
                      model.tower()->info().weight_bytes);
  };
  const auto published = sizes_of(shared / "configs/gemma-4-E2B-it.json");
  EXPECT_EQ(published, sizes_of("gemma-4-e2b"));
  EXPECT_EQ(std::get<2>(published).size(), 15);
}

// The indices that N stands for in a tensor's name. A hybrid has attention in every fourth layer.
// Nemotron's `pattern` says what each layer has.
std::vector<int> layer_indices(const std::string& name, int copies, bool hybrid,
                               const std::string& pattern) {
  const bool attention = hybrid && name.find("self_attn") != std::string::npos;
  const bool delta = name.find("linear_attn") != std::string::npos;
  std::vector<int> indices;
  for (int index = 0; std::ssize(indices) < copies; ++index) {
    const bool fits_pattern = name.find(".mixer.") == std::string::npos ||
                              std::ranges::count(pattern, pattern.at(index)) == copies;
    if (fits_pattern && (index % 4 == 3 ? !delta : !attention)) {
      indices.push_back(index);
    }
  }
  return indices;
}

// Writes a checkpoint of zeros, as a sparse file, from lines of "name dtype [shape] copies".
void write_hollow_checkpoint(const TemporaryFolder& folder, const std::string& list) {
  const bool hybrid = list.find("linear_attn") != std::string::npos;
  const std::string pattern = Config(read_text_file(folder.path() / "config.json"), "config")
                                  .text("hybrid_override_pattern", "");
  std::vector<std::string> entries;
  size_t end = 0;
  std::istringstream lines(list);
  for (std::string line; std::getline(lines, line);) {
    std::string name;
    std::string dtype;
    std::string shape;
    int copies = 0;
    if (line.starts_with('#') || !(std::istringstream(line) >> name >> dtype >> shape >> copies)) {
      continue;
    }
    size_t bytes = dtype == "I64" ? 8 : (dtype == "F32" ? 4 : 2);
    std::istringstream sizes(shape.substr(1));
    for (size_t size = 0; sizes >> size; sizes.ignore()) {
      bytes *= size;
    }
    for (const int index : layer_indices(name, copies, hybrid, pattern)) {
      std::string numbered = name;
      if (const size_t place = name.find(".E."); place != std::string::npos) {
        numbered.replace(place + 1, 1, std::to_string(index));
      }
      if (const size_t place = name.find("_S."); place != std::string::npos) {
        numbered.replace(place + 1, 1, std::to_string(index));
      }
      if (const size_t place = name.find(".N."); place != std::string::npos) {
        numbered.replace(place + 1, 1, std::to_string(index));
      }
      entries.push_back(
          fmt::format(R"("{}": {{"dtype": "{}", "shape": {}, "data_offsets": [{}, {}]}})", numbered,
                      dtype, shape, end, end + bytes));
      end += bytes;
    }
  }
  const std::string header = safetensors_bytes(fmt::format("{{{}}}", fmt::join(entries, ",")));
  std::filesystem::resize_file(folder.write("model.safetensors", header), header.size() + end);
}

TEST_F(PublishedFiles, TensorListsHoldAllThatTheModelsAskFor) {
  int checked = 0;
  for (const Published& model : kPublished) {
    const auto list = shared / "tensors" / (std::string(model.shape) + ".txt");
    if (exists(list)) {
      const TemporaryFolder folder;
      folder.write("config.json", read_text_file(shared / "configs" / model.config));
      write_hollow_checkpoint(folder, read_text_file(list));
      const ModelInfo info =
          inspect({.source = folder.path(), .drafter = DrafterChoice::automatic});
      EXPECT_EQ(info.parameters, model.parameters) << model.shape;
      EXPECT_EQ(info.drafter.has_value(), is_hybrid(info.family)) << model.shape;
      ++checked;
    }
  }
  EXPECT_GE(checked, 4);
}

TEST_F(PublishedFiles, DraftModelsFitTheirOwnTargetsAlone) {
  const auto write = [&](const TemporaryFolder& folder, const std::string& name,
                         const char* ending) {
    folder.write("config.json", read_text_file(shared / "configs" / (name + ending)));
    write_hollow_checkpoint(folder, read_text_file(shared / "tensors" / (name + ".txt")));
  };
  const TemporaryFolder mixture;
  const TemporaryFolder dflash;
  const TemporaryFolder minicpm;
  const TemporaryFolder dspark;
  write(mixture, "Qwen3.6-35B-A3B", ".json");
  write(dflash, "Qwen3.6-35B-A3B-DFlash", ".partial.json");
  write(minicpm, "MiniCPM5-2B", ".partial.json");
  write(dspark, "MiniCPM5-2B-DSpark", ".partial.json");
  const auto most_drafts = [](const TemporaryFolder& target, const TemporaryFolder& drafter) {
    const ModelOptions options{
        .source = target.path(), .drafter = DrafterChoice::dflash, .draft_model = drafter.path()};
    return inspect(options).drafter.value().max_drafts;
  };
  EXPECT_EQ(most_drafts(mixture, dflash), 15);
  EXPECT_EQ(most_drafts(minicpm, dspark), 7);
  // The two targets are equally wide.
  EXPECT_THROW(most_drafts(minicpm, dflash), Error);
  EXPECT_THROW(most_drafts(mixture, dspark), Error);
}

}  // namespace
}  // namespace sloop::test
