#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <variant>
#include <vector>

#include "text/jinja/strings.h"

namespace sloop::jinja {

struct List;
class Dict;
struct Function;
struct Loop;

struct Undefined {
  std::string_view name;  // For the error, if it is used. It points into the template.
};

struct None {};

// An integer from JSON that 64 bits cannot hold. It prints exactly and computes as a float.
struct HugeInteger {
  std::string digits;
};

// The one thing a template can change. The renderer owns the fields, so a cycle cannot leak.
struct Namespace {
  Dict* fields;
};

// A Python object as a template sees it. Copies share their contents.
class Value {
 public:
  Value();
  Value(Undefined undefined);
  Value(None none);
  template <std::integral Integer>
  Value(Integer number)
      : data_(static_cast<std::conditional_t<std::same_as<Integer, bool>, bool, int64_t>>(number)) {
  }
  Value(double number);
  Value(String text);
  Value(Namespace space);
  Value(HugeInteger number);
  Value(List list);
  Value(Dict dict);
  Value(Function function);
  Value(Loop loop);

  // Out of line, since the variant's are slow to compile and every file here needs them.
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;
  ~Value();

  // Null if the value is of another type.
  template <typename Type>
  const Type* get_if() const {
    if constexpr (kIsShared<Type>) {
      const auto* shared = std::get_if<Shared<Type>>(&data_);
      return shared != nullptr ? shared->contents.get() : nullptr;
    } else {
      return std::get_if<Type>(&data_);
    }
  }
  template <typename Type>
  bool is() const {
    return get_if<Type>() != nullptr;
  }

  // As in Python, a boolean is an integer and an integer is a number.
  bool is_integer() const { return is<int64_t>() || is<bool>(); }
  bool is_number() const { return is_integer() || is<double>() || is<HugeInteger>(); }
  bool is_nothing() const { return is<Undefined>() || is<None>(); }
  bool truthy() const;
  std::string_view type_name() const;

  // These fail for another type.
  int64_t integer() const;
  double number() const;
  const String& string() const;
  const Dict& dict() const;
  [[noreturn]] void fail_as_not(std::string_view wanted) const;

  // How many containers deep it goes. The limit on this keeps every walk over a value, its
  // destructor included, within the stack.
  int depth() const;

 private:
  template <typename Type>
  struct Shared {
    std::shared_ptr<const Type> contents;
    int depth = 0;
  };
  template <typename Type>
  static constexpr bool kIsShared =
      std::same_as<Type, HugeInteger> || std::same_as<Type, List> || std::same_as<Type, Dict> ||
      std::same_as<Type, Function> || std::same_as<Type, Loop>;

  template <typename Type>
  void share(Type contents, int inner_depth);

  std::variant<Undefined, None, bool, int64_t, double, String, Namespace, Shared<HugeInteger>,
               Shared<List>, Shared<Dict>, Shared<Function>, Shared<Loop>>
      data_;
};

struct List {
  // A generator is what filters such as `map` give. It is true even when it is empty.
  enum class Kind { list, tuple, generator };

  std::vector<Value> items;
  Kind kind = Kind::list;
};

// Keeps the order of insertion.
class Dict {
 public:
  using Entry = std::pair<Value, Value>;

  const std::vector<Entry>& entries() const { return entries_; }

  // Null if absent.
  const Value* find(std::string_view key) const;
  const Value* find(const Value& key) const;
  void set(std::string_view key, Value value);
  void set(Value key, Value value);

 private:
  std::optional<size_t> position_of(std::string_view key) const;
  std::optional<size_t> position_of(const Value& key) const;

  std::vector<Entry> entries_;
  std::unordered_map<std::string, size_t> index_;  // Of the string keys past the first few entries.
};

struct Arguments {
  std::vector<Value> positional;
  std::vector<std::pair<std::string_view, Value>> named;

  // The argument at a position or of a name; null if it was not given.
  const Value* find(size_t position, std::string_view name) const;
  const Value& required(size_t position, std::string_view name) const;
  Value get(size_t position, std::string_view name, const Value& absent = None()) const;
};

// A macro, a global function or a method.
struct Function {
  std::function<Value(const Value& self, const Arguments&)> call;
  Value self;
};

// The `loop` variable of one iteration.
struct Loop {
  Value list;
  size_t index;
};

}  // namespace sloop::jinja
