#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace sloop {

// What a Python pickle would build, as a description. Nothing is imported or called.
class Pickle {
 public:
  enum class Kind : uint8_t {
    none,
    integer,  // Or a boolean.
    text,
    tuple,
    dictionary,  // Its items are keys and values in turn. An OrderedDict is one too.
    global,      // The text is MODULE.NAME.
    call,        // The text is that of the global, and the one item is the tuple of arguments.
    persistent,  // A reference to something outside the pickle, by the one item.
  };

  struct Value {
    Kind kind = Kind::none;
    int64_t integer = 0;
    std::string_view text;
    std::vector<const Value*> items;  // They may form cycles.
  };

  // Fails for a global that is not `allowed`, and for any step that such data does not need. The
  // bytes and those names must outlive it. Its memory is at most a hundred times the bytes'.
  Pickle(std::string_view bytes, std::span<const std::string_view> allowed, std::string origin);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  [[nodiscard]] const Value& root() const { return *stack_.back(); }

 private:
  void step(unsigned char code);
  void push(Value value) { stack_.push_back(&values_.emplace_back(std::move(value))); }
  void push_global(std::string_view module, std::string_view name);
  void push_call();
  void add_items(size_t count);

  std::string_view take(uint64_t size);
  std::string_view take_line();
  uint64_t take_number(int size);
  [[nodiscard]] Value& top() const;
  std::vector<const Value*> pop(size_t count);
  size_t pop_mark();
  [[noreturn]] void refuse_damage() const;

  std::string_view rest_;
  std::span<const std::string_view> allowed_;
  std::string origin_;
  std::deque<Value> values_;
  std::vector<Value*> stack_;
  std::vector<size_t> marks_;  // Heights of the stack.
  std::map<uint64_t, Value*> memo_;
};

}  // namespace sloop
