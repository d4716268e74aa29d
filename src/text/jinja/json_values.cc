#include "text/jinja/json_values.h"

#include <limits>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json_file.h"

namespace sloop::jinja {
namespace {

// Receives the parser's events. The library's own ordered objects take quadratic time to build.
class ValueBuilder final : public nlohmann::json::json_sax_t {
 public:
  explicit ValueBuilder(std::string_view source) : source_(source) {}

  Value finish() { return std::move(open_.front().front()); }

  bool null() override { return add(None()); }
  bool boolean(bool value) override { return add(value); }
  bool number_integer(int64_t value) override { return add(value); }
  bool number_unsigned(uint64_t value) override {
    return value <= std::numeric_limits<int64_t>::max() ? add(value)
                                                        : add(HugeInteger{std::to_string(value)});
  }
  bool number_float(double value, const std::string& text) override {
    return text.find_first_of(".eE") == std::string::npos ? add(HugeInteger{text}) : add(value);
  }
  bool string(std::string& text) override { return add(String(text, Origin::data)); }
  bool key(std::string& text) override { return string(text); }
  bool binary(binary_t& /*bytes*/) override { return false; }

  bool start_array(size_t /*size*/) override {
    open_.emplace_back();
    return true;
  }
  bool end_array() override { return add(List{close()}); }

  bool start_object(size_t size) override { return start_array(size); }
  bool end_object() override {
    std::vector<Value> items = close();
    Dict dict;
    for (size_t index = 0; index < items.size(); index += 2) {
      dict.set(std::move(items[index]), std::move(items[index + 1]));
    }
    return add(std::move(dict));
  }

  bool parse_error(size_t /*position*/, const std::string& /*token*/,
                   const nlohmann::json::exception& /*error*/) override {
    return false;
  }

 private:
  bool add(Value value) {
    if (++count_ > kMaxJsonValues) {
      fail("{} has more than the limit of {} JSON values", source_, kMaxJsonValues);
    }
    open_.back().push_back(std::move(value));
    return true;
  }

  std::vector<Value> close() {
    std::vector<Value> items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  std::string_view source_;
  size_t count_ = 0;
  // The items of each unfinished container; for an object, keys and values in turn.
  std::vector<std::vector<Value>> open_{1};
};

}  // namespace

Value value_from_json(std::string_view json, std::string_view source) {
  check_json_depth(json, source);
  ValueBuilder builder(source);
  if (!nlohmann::json::sax_parse(json, &builder)) {
    parse_json(json, source);  // Fails, and says where.
    fail("{} is not valid JSON", source);
  }
  return builder.finish();
}

}  // namespace sloop::jinja
