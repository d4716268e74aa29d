#pragma once

// How the engine lives beside the interpreter. No thread of the engine's ever takes the GIL.

#include <nanobind/nanobind.h>

#include <chrono>
#include <functional>
#include <string_view>

namespace sloop::python {

namespace nb = nanobind;

// The longest that a wait keeps Ctrl-C waiting.
inline constexpr std::chrono::milliseconds kSignalInterval{50};

// Other Python threads run while this lives.
class ReleasedGil {
 public:
  ReleasedGil() : state_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil() { take_back(); }

  // Runs `work` with the GIL.
  void meanwhile(const std::function<void()>& work);

 private:
  void take_back();

  PyThreadState* state_;
};

// Runs Python's signal handlers, and throws what they raise. It needs the GIL.
void check_signals();

// Runs the program's loading code without the GIL. Its notices are logged, and Ctrl-C ends it.
void load_for_python(const std::function<void()>& load);

// A message may quote a file name or a key that is not UTF-8.
nb::str readable_text(std::string_view text);

}  // namespace sloop::python
