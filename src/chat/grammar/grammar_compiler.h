#pragma once

// With matcher.h, all that touches xgrammar.

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "chat/grammar/grammar.h"
#include "engine/constraint.h"

namespace sloop {

// A grammar with the tokens that each of its states allows.
struct CompiledGrammar;

// Compiles grammars for one vocabulary, and keeps those used last. Safe from any thread.
class GrammarCompiler {
 public:
  // What each token adds to an answer. One that adds nothing is never allowed.
  using Vocabulary = std::vector<std::string>;

  // The vocabulary is asked for by the first compile().
  explicit GrammarCompiler(std::function<Vocabulary()> make_vocabulary);
  ~GrammarCompiler();

  // Null if it is not kept. Never waits for a compile().
  std::shared_ptr<const CompiledGrammar> find(const Grammar& grammar);
  std::shared_ptr<const CompiledGrammar> compile(const Grammar& grammar);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

struct ConstraintEnds {
  std::optional<int32_t> reasoning;  // If given, the reply is free up to this token.
  std::vector<int32_t> reply;        // Allowed exactly where the grammar may end.
};

std::shared_ptr<Constraint> make_constraint(const CompiledGrammar& grammar, ConstraintEnds ends);

// Why an expression that refers to no rule does not compile.
std::optional<std::string> find_fault(const std::string& expression);

}  // namespace sloop
