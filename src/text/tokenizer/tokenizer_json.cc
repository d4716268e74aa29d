// Reads the files of the `tokenizers` library.

#include <simdjson.h>

#include <charconv>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/json_file.h"
#include "base/printable.h"
#include "text/tokenizer/bpe_tokenizer.h"
#include "text/tokenizer/nfc.h"
#include "text/tokenizer/word_piece.h"

namespace sloop {
namespace {

namespace dom = simdjson::dom;

constexpr size_t kMaxFileBytes = size_t{256} << 20;
// These two bound the work for each byte of text.
constexpr size_t kMaxAddedTokenBytes = 1024;
constexpr size_t kMaxSteps = 32;

// What ByteLevel splits by when it is asked to.
constexpr std::string_view kGpt2Words =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
// What the class Qwen2Tokenizer splits by.
constexpr std::string_view kQwen2Words =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|)"
    R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
// Digits asks Rust and not Oniguruma, and so also knows the numbers of Unicode 17.
constexpr std::string_view kAnyDigit = R"([\p{N}\x{11DE0}-\x{11DE9}\x{16FF4}-\x{16FF6}])";

template <typename Type>
Type as(dom::element element, std::string_view name) {
  Type value{};
  if (element.get(value) != simdjson::SUCCESS) {
    fail("'{:.100}' has a value of the wrong type", name);
  }
  return value;
}

// A null counts as absent.
template <typename Type>
std::optional<Type> optional_field(dom::object object, std::string_view key) {
  dom::element element;
  if (object[key].get(element) != simdjson::SUCCESS || element.is_null()) {
    return std::nullopt;
  }
  return as<Type>(element, key);
}

template <typename Type>
Type field(dom::object object, std::string_view key) {
  const std::optional<Type> value = optional_field<Type>(object, key);
  if (!value) {
    fail("'{:.100}' is missing", key);
  }
  return *value;
}

bool flag(dom::object object, std::string_view key, bool absent = false) {
  return optional_field<bool>(object, key).value_or(absent);
}

template <typename Choice>
Choice choose(std::string_view what, std::string_view name,
              const std::map<std::string_view, Choice>& choices) {
  if (!choices.contains(name)) {
    fail("the {} '{:.100}' is not supported", what, name);
  }
  return choices.at(name);
}

int32_t checked_id(int64_t id) {
  if (id < 0 || id >= kMaxTokenIds) {
    fail("the token id {} is outside 0 to {}", id, kMaxTokenIds - 1);
  }
  return static_cast<int32_t>(id);
}

// The steps of one stage, with each Sequence, which keeps its steps under `list_key`, laid flat.
void flatten(dom::object step, std::string_view list_key, std::vector<dom::object>& steps) {
  if (field<std::string_view>(step, "type") != "Sequence") {
    steps.push_back(step);
    return;
  }
  for (const dom::element inner : field<dom::array>(step, list_key)) {
    flatten(as<dom::object>(inner, list_key), list_key, steps);
  }
}

std::vector<dom::object> steps_of(dom::object root, std::string_view stage,
                                  std::string_view list_key) {
  std::vector<dom::object> steps;
  if (const auto step = optional_field<dom::object>(root, stage)) {
    flatten(*step, list_key, steps);
  }
  if (steps.size() > kMaxSteps) {
    fail("'{}' has {} steps, over the limit of {}", stage, steps.size(), kMaxSteps);
  }
  return steps;
}

void read_normalizer(dom::object step, TokenizerPipeline& pipeline) {
  const auto type = field<std::string_view>(step, "type");
  if (type == "NFC") {
    pipeline.normalizers.emplace_back(to_nfc);
  } else if (type == "Prepend") {
    const MarkedText prefix(field<std::string_view>(step, "prepend"), Origin::markup);
    pipeline.adds_leading_space = true;
    pipeline.normalizers.emplace_back([prefix](const MarkedText& text) {
      MarkedText result = text.empty() ? MarkedText() : prefix;
      result.append(text);
      return result;
    });
  } else if (type == "Replace") {
    const std::string old(
        optional_field<std::string_view>(field<dom::object>(step, "pattern"), "String")
            .value_or(""));
    if (old.empty()) {
      fail("the normalizer 'Replace' is supported only with a String pattern");
    }
    const MarkedText fresh(field<std::string_view>(step, "content"), Origin::markup);
    pipeline.normalizers.emplace_back(
        [old, fresh](const MarkedText& text) { return replace_all(text, old, fresh); });
  } else {
    fail("the normalizer '{:.100}' is not supported", type);
  }
}

SplitStep read_split(dom::object step) {
  using Behavior = SplitStep::Behavior;
  const auto pattern = field<dom::object>(step, "pattern");
  const auto literal = optional_field<std::string_view>(pattern, "String");
  return {literal ? Pattern::literal(*literal)
                  : Pattern::regex(field<std::string_view>(pattern, "Regex")),
          choose<Behavior>("split behavior", field<std::string_view>(step, "behavior"),
                           {{"Isolated", Behavior::isolated},
                            {"Removed", Behavior::removed},
                            {"MergedWithPrevious", Behavior::merged_with_previous},
                            {"MergedWithNext", Behavior::merged_with_next},
                            {"Contiguous", Behavior::contiguous}}),
          flag(step, "invert")};
}

void read_metaspace(dom::object step, TokenizerPipeline& pipeline) {
  using Prepend = SpaceStep::Prepend;
  if (field<std::string_view>(step, "replacement") != kVisibleSpace) {
    fail("the pre-tokenizer 'Metaspace' is supported only with the replacement {}", kVisibleSpace);
  }
  const auto prepend = choose<Prepend>(
      "prepend scheme",
      optional_field<std::string_view>(step, "prepend_scheme")
          .value_or(flag(step, "add_prefix_space", true) ? "always" : "never"),
      {{"never", Prepend::never}, {"first", Prepend::first}, {"always", Prepend::always}});
  pipeline.pre_tokenizer.add(SpaceStep{std::string(kVisibleSpace), prepend});
  pipeline.adds_leading_space |= prepend != Prepend::never;
  if (flag(step, "split", true)) {
    pipeline.pre_tokenizer.add(
        SplitStep{Pattern::literal(kVisibleSpace), SplitStep::Behavior::merged_with_next});
  }
}

// Returns whether the tokenizer is byte-level.
bool read_pre_tokenizers(dom::object root, TokenizerPipeline& pipeline) {
  PreTokenizer& pre_tokenizer = pipeline.pre_tokenizer;
  bool byte_level = false;
  for (const dom::object step : steps_of(root, "pre_tokenizer", "pretokenizers")) {
    const auto type = field<std::string_view>(step, "type");
    if (byte_level) {
      fail("the pre-tokenizer '{:.100}' after 'ByteLevel' is not supported", type);
    }
    if (type == "Split") {
      pre_tokenizer.add(read_split(step));
    } else if (type == "Digits") {
      pre_tokenizer.add(
          SplitStep{Pattern::regex(kAnyDigit), flag(step, "individual_digits")
                                                   ? SplitStep::Behavior::isolated
                                                   : SplitStep::Behavior::contiguous});
    } else if (type == "Metaspace") {
      read_metaspace(step, pipeline);
    } else if (type == "ByteLevel") {
      byte_level = true;
      if (flag(step, "add_prefix_space")) {
        pre_tokenizer.add(SpaceStep{" "});
      }
      if (flag(step, "use_regex", true)) {
        pre_tokenizer.add(SplitStep{Pattern::regex(kGpt2Words)});
      }
    } else {
      fail("the pre-tokenizer '{:.100}' is not supported", type);
    }
  }
  return byte_level;
}

// These decoders only undo the steps above, and the model knows how to do that.
void check_decoders(dom::object root) {
  const std::set<std::string_view> known = {"ByteLevel", "ByteFallback", "Fuse",
                                            "Metaspace", "Replace",      "Strip"};
  for (const dom::object step : steps_of(root, "decoder", "decoders")) {
    const auto type = field<std::string_view>(step, "type");
    if (!known.contains(type)) {
      fail("the decoder '{:.100}' is not supported", type);
    }
  }
}

std::vector<int32_t> read_opening_tokens(dom::object root) {
  std::vector<int32_t> tokens;
  for (const dom::object step : steps_of(root, "post_processor", "processors")) {
    if (field<std::string_view>(step, "type") != "TemplateProcessing") {
      continue;
    }
    for (const dom::element piece : field<dom::array>(step, "single")) {
      const auto special =
          optional_field<dom::object>(as<dom::object>(piece, "single"), "SpecialToken");
      if (!special) {
        break;
      }
      const auto definition = field<dom::object>(field<dom::object>(step, "special_tokens"),
                                                 field<std::string_view>(*special, "id"));
      for (const dom::element id : field<dom::array>(definition, "ids")) {
        tokens.push_back(checked_id(as<int64_t>(id, "ids")));
      }
    }
  }
  return tokens;
}

// Older files write "left right", newer ones ["left", "right"].
BpeModel::Pair read_merge(dom::element merge) {
  if (merge.is_string()) {
    const auto text = as<std::string_view>(merge, "merges");
    if (const size_t space = text.find(' '); space != std::string_view::npos) {
      return {text.substr(0, space), text.substr(space + 1)};
    }
  } else if (const auto pair = as<dom::array>(merge, "merges"); pair.size() == 2) {
    return {as<std::string_view>(pair.at(0).value(), "merges"),
            as<std::string_view>(pair.at(1).value(), "merges")};
  }
  fail("the merge {:.100} is not a pair", simdjson::minify(merge));
}

std::vector<BpeModel::Entry> read_vocabulary(dom::object names) {
  std::vector<BpeModel::Entry> vocabulary;
  for (const auto [name, id] : names) {
    vocabulary.emplace_back(name, checked_id(as<int64_t>(id, name)));
  }
  return vocabulary;
}

BpeModel read_model(dom::object model, bool byte_level) {
  const auto type = optional_field<std::string_view>(model, "type").value_or("BPE");
  if (type != "BPE") {
    fail("the model '{:.100}' is not supported, only BPE and WordPiece", type);
  }
  for (const std::string_view key : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!optional_field<std::string_view>(model, key).value_or("").empty()) {
      fail("'{}' is not supported", key);
    }
  }
  if (optional_field<double>(model, "dropout").value_or(0) != 0) {
    fail("'dropout' is not supported");
  }

  std::vector<BpeModel::Pair> merges;
  for (const dom::element merge : field<dom::array>(model, "merges")) {
    merges.push_back(read_merge(merge));
  }
  return {read_vocabulary(field<dom::object>(model, "vocab")),
          merges,
          {.byte_level = byte_level,
           .byte_fallback = flag(model, "byte_fallback"),
           .ignore_merges = flag(model, "ignore_merges"),
           .fuse_unknown = flag(model, "fuse_unk"),
           .unknown_token = optional_field<std::string_view>(model, "unk_token")}};
}

AddedToken read_added_token(dom::object token, int64_t id) {
  const auto content = field<std::string_view>(token, "content");
  if (content.size() > kMaxAddedTokenBytes) {
    fail("the added token {} is over the limit of {} bytes", id, kMaxAddedTokenBytes);
  }
  return {.id = checked_id(id),
          .content = std::string(content),
          .special = flag(token, "special"),
          .normalized = flag(token, "normalized", !flag(token, "special")),
          .single_word = flag(token, "single_word"),
          .lstrip = flag(token, "lstrip"),
          .rstrip = flag(token, "rstrip")};
}

std::vector<AddedToken> read_config_tokens(dom::object config) {
  std::vector<AddedToken> tokens;
  if (const auto table = optional_field<dom::object>(config, "added_tokens_decoder")) {
    for (const auto [key, token] : *table) {
      int64_t id = 0;
      if (std::from_chars(key.data(), key.data() + key.size(), id).ec != std::errc()) {
        fail("'{:.100}' in 'added_tokens_decoder' is not a token id", key);
      }
      tokens.push_back(read_added_token(as<dom::object>(token, key), id));
    }
  }
  return tokens;
}

std::vector<AddedToken> read_added_tokens(dom::object root,
                                          const std::vector<AddedToken>& config_tokens) {
  std::vector<AddedToken> added;
  if (const auto list = optional_field<dom::array>(root, "added_tokens")) {
    for (const dom::element element : *list) {
      const auto token = as<dom::object>(element, "added_tokens");
      added.push_back(read_added_token(token, field<int64_t>(token, "id")));
    }
  }
  added.insert(added.end(), config_tokens.begin(), config_tokens.end());
  return added;
}

// Early files name no type of model.
bool is_word_piece(dom::object model) {
  const auto type = optional_field<std::string_view>(model, "type");
  return type ? *type == "WordPiece"
              : optional_field<int64_t>(model, "max_input_chars_per_word").has_value();
}

dom::object only_step(dom::object root, std::string_view stage, std::string_view list_key,
                      std::string_view type) {
  const std::vector<dom::object> steps = steps_of(root, stage, list_key);
  if (steps.size() != 1 || field<std::string_view>(steps[0], "type") != type) {
    fail("the model 'WordPiece' is supported only with the {} '{}'", stage, type);
  }
  return steps[0];
}

std::unique_ptr<Tokenizer> read_word_piece(dom::object root, std::vector<AddedToken> added_tokens) {
  constexpr int64_t kMostWordCharacters = 1024;  // The work for a word grows with their square.
  only_step(root, "pre_tokenizer", "pretokenizers", "BertPreTokenizer");
  const dom::object normalizer = only_step(root, "normalizer", "normalizers", "BertNormalizer");
  const bool lowers = flag(normalizer, "lowercase");
  const auto model = field<dom::object>(root, "model");
  const auto word_characters = field<int64_t>(model, "max_input_chars_per_word");
  if (word_characters < 0 || word_characters > kMostWordCharacters) {
    fail("'max_input_chars_per_word' is outside 0 to {}", kMostWordCharacters);
  }
  WordPieceSettings settings{
      .unknown_token = field<std::string_view>(model, "unk_token"),
      .continuation = field<std::string_view>(model, "continuing_subword_prefix"),
      .most_word_characters = static_cast<size_t>(word_characters),
      .normalizer = {.cleans = flag(normalizer, "clean_text"),
                     .separates_ideographs = flag(normalizer, "handle_chinese_chars"),
                     .strips_accents = flag(normalizer, "strip_accents", lowers),
                     .lowers = lowers},
      .added_tokens = std::move(added_tokens)};
  for (const auto [name, id] : field<dom::object>(model, "vocab")) {
    settings.vocabulary.emplace_back(name, checked_id(as<int64_t>(id, name)));
  }
  return std::make_unique<WordPieceTokenizer>(settings);
}

std::unique_ptr<Tokenizer> read_tokenizer(dom::object root,
                                          const std::vector<AddedToken>& config_tokens) {
  if (const auto model = optional_field<dom::object>(root, "model");
      model && is_word_piece(*model)) {
    return read_word_piece(root, read_added_tokens(root, config_tokens));
  }
  TokenizerPipeline pipeline;
  for (const dom::object step : steps_of(root, "normalizer", "normalizers")) {
    read_normalizer(step, pipeline);
  }
  const bool byte_level = read_pre_tokenizers(root, pipeline);
  BpeModel model = read_model(field<dom::object>(root, "model"), byte_level);
  check_decoders(root);
  pipeline.opening_tokens = read_opening_tokens(root);
  pipeline.added_tokens = read_added_tokens(root, config_tokens);
  return std::make_unique<BpeTokenizer>(std::move(model), std::move(pipeline));
}

// Gives `read` the file's top object, and puts the file's name into any error.
template <typename Reader>
auto read_object(const std::string& origin, const std::string& text, const Reader& read) {
  dom::parser parser;
  dom::object root;
  if (const auto error = parser.parse(text).get(root)) {
    fail("{} is not a valid JSON object: {}", origin, simdjson::error_message(error));
  }
  try {
    return read(root);
  } catch (const Error& error) {
    fail("{}: {}", origin, error.what());
  }
}

// A pair on each line, but for the first, which may state a version.
std::vector<BpeModel::Pair> split_merges(std::string_view text, const std::string& origin) {
  std::vector<BpeModel::Pair> merges;
  while (!text.empty()) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    if (line.empty() || line.starts_with("#version:")) {
      continue;
    }
    const size_t space = line.find(' ');
    if (space == std::string_view::npos) {
      fail("{}: the merge {} is not a pair", origin, printable(line));
    }
    merges.emplace_back(line.substr(0, space), line.substr(space + 1));
  }
  return merges;
}

// Without a tokenizer.json, the steps are those of the class that the config names.
std::unique_ptr<Tokenizer> read_qwen2_files(const ModelFiles& files,
                                            std::vector<AddedToken> added_tokens) {
  const std::string merge_lines = files.read("merges.txt");
  const std::vector<BpeModel::Pair> merges = split_merges(merge_lines, files.origin("merges.txt"));
  TokenizerPipeline pipeline;
  pipeline.normalizers.emplace_back(to_nfc);
  pipeline.pre_tokenizer.add(SplitStep{Pattern::regex(kQwen2Words)});
  pipeline.added_tokens = std::move(added_tokens);
  BpeModel model =
      read_object(files.origin("vocab.json"), files.read("vocab.json"), [&](dom::object names) {
        return BpeModel(read_vocabulary(names), merges, {.byte_level = true});
      });
  return std::make_unique<BpeTokenizer>(std::move(model), std::move(pipeline));
}

}  // namespace

std::unique_ptr<Tokenizer> load_tokenizer(const ModelFiles& files) {
  const std::string name = "tokenizer.json";
  std::vector<AddedToken> config_tokens;
  if (const std::string config = "tokenizer_config.json"; files.has(config)) {
    const std::string origin = files.origin(config);
    const nlohmann::json settings = parse_json(files.read(config), origin);
    // simdjson refuses the 31-digit integer that transformers saves as model_max_length; written
    // again, it is a float.
    config_tokens = read_object(origin, settings.dump(), read_config_tokens);
    const nlohmann::json kind = settings.value("tokenizer_class", nlohmann::json());
    if (!files.has(name) && files.has("vocab.json") &&
        (kind == "Qwen2Tokenizer" || kind == "Qwen2TokenizerFast")) {
      return read_qwen2_files(files, std::move(config_tokens));
    }
  }
  return read_object(files.origin(name), files.read(name, kMaxFileBytes),
                     [&](dom::object root) { return read_tokenizer(root, config_tokens); });
}

int32_t require_token(const Tokenizer& tokenizer, const ModelFiles& files, std::string_view name,
                      int32_t vocabulary) {
  const std::optional<int32_t> id = tokenizer.find(name);
  if (!id || *id >= vocabulary) {
    fail("{} has no token {} within the model's vocabulary", files.origin("tokenizer.json"), name);
  }
  return *id;
}

}  // namespace sloop
